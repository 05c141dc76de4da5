"""Tests how the Python client derives an instance's rate from the shares of a throttled queue."""

from weir._control import QueueControl
from weir._throttle import instance_rate


def test_unlisted_partitions_take_their_even_shares_from_the_listed_ones():
    control = QueueControl(False, {}, None, None, rate=60, partition_rates={"a": [40, 15, 5]})
    mine, others = [("a", 0), ("a", 2), ("a", 3), ("b", 0)], [("a", 1), ("b", 1)]
    assert instance_rate(control, mine, None) == 45
    assert [instance_rate(control, mine[:2], count) for count in (2, 3)] == [45, 45]
    assert [instance_rate(control, held, 6) for held in (mine, others)] == [42.5, 17.5]
