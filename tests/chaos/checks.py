"""The checker. It does no I/O: each check takes the evidence, and gives its complaints."""

from judgements import FALSE, MISSED, ORDERED
from tallies import LOST, TWICE
from views import EQUAL

ALL = LOST | TWICE | FALSE | ORDERED | MISSED | EQUAL
# Their complaints may pass as Weir catches up.
PENDING = LOST | MISSED | EQUAL
# What these find stays. Under load a call comes before its outcome, and so looks like a surplus.
LASTING = {name: check for name, check in (TWICE | FALSE).items() if name != "surplus calls"}


def verdict(seen, checks=ALL):
    """The complaints of each check that has any."""
    return {name: found for name, check in checks.items() if (found := list(check(seen)))}
