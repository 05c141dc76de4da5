"""Estimates the ratio of a consumer's rate with a Weir client to its rate without one.

The client benchmark measures the two rates in pairs of rounds.
"""

import math
import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """A geometric mean, and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, pairs: list[tuple[float, float]]) -> "Ratio":
        logs = [math.log(ours / theirs) for ours, theirs in pairs]
        mean, freedom = statistics.fmean(logs), len(logs) - 1
        # This approximates Student's t at 97.5%, to within 0.5% from five degrees of freedom on.
        t = 1.96 + 2.4 / freedom + 3 / freedom**2
        margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
        return cls(*map(math.exp, (mean, mean - margin, mean + margin)))

    def reaches(self, minimum: float) -> str:
        """Says whether the whole interval is at or above `minimum`, below it, or neither."""
        return "yes" if self.low >= minimum else "NO" if self.high < minimum else "UNDECIDED"

    def __str__(self) -> str:
        return f"{self.mean:.1%} ({self.low:.1%} to {self.high:.1%})"
