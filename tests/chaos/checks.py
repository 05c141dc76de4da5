"""The checker. It does no I/O: each check takes the evidence, and gives its complaints."""

from judgements import FALSE, MISSED, ORDERED
from tallies import LOST, TWICE
from views import EQUAL

ALL = LOST | TWICE | FALSE | ORDERED | MISSED | EQUAL
# Their complaints may pass as Weir catches up.
PENDING = LOST | MISSED | EQUAL
# What these find stays.
LASTING = TWICE | FALSE


def verdict(seen, checks=ALL):
    """The complaints of each check that has any."""
    return {name: found for name, check in checks.items() if (found := list(check(seen)))}
