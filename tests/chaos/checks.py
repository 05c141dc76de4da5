"""Collects the checks of the chaos test.

A check does no I/O. It takes the evidence of a run (see evidence.py), and returns the violations
that it finds.
"""

from count_checks import LOST, SURPLUS
from fleet_checks import FALSE, MISSED, ORDERED
from view_checks import EQUAL

# Each of these sets maps the names of checks to their functions.
ALL = LOST | SURPLUS | FALSE | ORDERED | MISSED | EQUAL
# The violations of these checks can disappear as Weir catches up.
PENDING = LOST | MISSED | EQUAL
# The violations of these checks are permanent. "surplus calls" is left out, because under load a
# call comes before its outcome.
LASTING = {name: check for name, check in (SURPLUS | FALSE).items() if name != "surplus calls"}


def violations(evidence, checks=ALL):
    """Returns the violations of each check that has any."""
    return {name: found for name, check in checks.items() if (found := list(check(evidence)))}
