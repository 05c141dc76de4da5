"""Spacing latency samples, and their percentiles."""

import math
import random
import time
from collections.abc import Sequence


def random_gap() -> None:
    """Sleeps for 20 to 70 ms, so that samples do not fall in step with any timer."""
    time.sleep(random.uniform(0.02, 0.07))


def percentile(samples: Sequence[float], share: float) -> float:
    """Returns a percentile by nearest rank. `share` is 0.99 for p99."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]
