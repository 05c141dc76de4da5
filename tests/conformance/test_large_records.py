"""Tests dead letters (failed records that a client hands to Weir) at the limits of size.

Any record that a default broker takes must survive, and a larger one must not be committed. The
fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test.

The service prints events: `handed` when it has handed a letter over, and `cured` when it has
handled a poison record. Such a record fails with status 402, which no retry can fix, until
`set_handles_poison(True)`.
"""

import os

import pytest

from rig import eventually
from rig.testbed import to_base64

# The test service's handler fails on a value that starts with 0xFF. With the batch's own fields,
# this value is just under a default broker's `message.max.bytes`.
LARGEST = b"\xff" + os.urandom(1_048_000)
# In base64 this exceeds the limit of a letter. The broker takes it because it compresses well.
OVERSIZED = b"\xff" * 3_200_000
# The largest size of a dead letter in bytes, as error messages print it.
LIMIT = "4194304"


@pytest.mark.library
def test_a_megabyte_that_the_service_hands_over_comes_back_in_a_retry(pair):
    fits, too_large = pair.instances["a"].ask(
        "handed",
        {"do": "record", "id": "large", "value": to_base64(LARGEST)},
        {"do": "record", "id": "oversized", "value": to_base64(OVERSIZED)},
    )
    assert (fits["verdict"], too_large["verdict"]) == ("retry", "error")
    assert LIMIT in too_large["error"]
    retries = eventually("the retry", lambda: pair.events("retry", id="large"))
    is_whole = retries[0]["value"] == to_base64(LARGEST)
    assert is_whole
    # The letters of a service keep their order, so the refused one would be ahead of this one.
    pair.instances["a"].ask("handed", {"do": "record", "id": "after-oversized"})
    pair.tail("dead-letters").first(id="after-oversized")
    assert not pair.tail("dead-letters").all(id="oversized")


def test_a_megabyte_that_fails_in_the_queue_is_parked_and_replayed(pair):
    pair.set_handles_poison(False)
    offset = pair.poison(LARGEST)
    pair.committed()
    letter = pair.tail("dead-letters").first(queue="work", status=402)
    assert (letter["record"]["offset"], letter.get("returned", False)) == (offset, False)
    outcomes = eventually("its outcome", lambda: pair.events("outcome", id=letter["id"]))
    assert outcomes[0]["outcome"] == "parked"

    pair.set_handles_poison(True)
    replay = {"command": "replay", "service": pair.service, "letters": [letter["id"]]}
    pair.kafka.send(f"{pair.prefix}.overrides", replay)
    eventually("its success", lambda: pair.events("outcome", id=letter["id"], outcome="succeeded"))
    eventually("the same bytes", lambda: pair.events("cured", value=to_base64(LARGEST)))


def test_a_record_past_the_limit_stays_uncommitted_and_the_log_says_why(pair):
    def is_explained():
        return any(LIMIT in one.log.read_text()[logged[one] :] for one in logged)

    def is_passed():
        return pair.kafka.commits(pair.group).get(0, 0) > offset

    logged = {one: len(one.log.read_text()) for one in pair.instances.values()}
    pair.set_handles_poison(False)
    offset = pair.poison(OVERSIZED)
    try:
        eventually("the refusal", lambda: is_explained() or is_passed())
        pair.wait_for_heartbeats(3)
        assert not is_passed()
    finally:
        pair.set_handles_poison(True)
    eventually("the same bytes", lambda: pair.events("cured", value=to_base64(OVERSIZED)))
    pair.committed()
