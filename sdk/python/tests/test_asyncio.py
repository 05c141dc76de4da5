"""Tests the Python client with `async` handlers. The fixture `world` plays Weir on a real Kafka."""

import asyncio
import sys
import threading
from functools import partial, wraps
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from rig import ROOT, TIMEOUT, eventually
from rig.processes import Process, free_port
from weir import Client, Failure, Letter
from weir._batch import BatchHandler
from weir._event_loop import HandlerLoop, Interrupted


def run_batch(handler, loop):
    """Returns how many of the records 0, 1 and 2 succeeded, and the type of the error."""
    batch = [Message(value=b"%d" % number) for number in range(3)]
    # The namespace stands for a consumer that has not been told to stop.
    done, error = BatchHandler(handler, SimpleNamespace(halt=False), loop).run(batch)
    return done, type(error)


@pytest.fixture
def loop():
    loop = HandlerLoop(threading.Event())
    yield loop
    loop.close()


def disguises(handle, loop):
    """Returns handlers that leave the work of the `async` function `handle` to their caller."""

    class Callable:
        async def __call__(self, message):
            await handle(message)

    async def forgets_to_await(message):
        return handle(message)

    async def starts_a_task(message):
        return asyncio.create_task(handle(message))

    return [
        handle,
        partial(handle),
        Callable(),
        partial(Callable()),
        wraps(handle)(lambda message: handle(message)),
        forgets_to_await,
        starts_a_task,
        lambda message: asyncio.run_coroutine_threadsafe(handle(message), loop.loop),
    ]


def test_a_record_is_done_only_once_its_coroutine_has_ended_however_that_is_wrapped(loop):
    seen = []

    async def handle(message):
        await asyncio.sleep(0.001)
        seen.append(int(message.value()))
        if seen[-1] == 2:
            raise LookupError

    for handler in disguises(handle, loop):
        seen.clear()
        assert (run_batch(handler, loop), seen) == ((2, LookupError), [0, 1, 2]), handler


def test_a_generator_has_done_no_work_and_an_exit_ends_only_its_own_call(loop):
    async def generate(_):
        yield

    async def leave(_):
        raise SystemExit

    assert run_batch(leave, loop) == (0, SystemExit)
    assert run_batch(lambda message: generate(message), loop) == (0, TypeError)
    assert run_batch(lambda _: (one for one in "ab"), loop) == (0, TypeError)


def test_a_closed_loop_fails_no_record_and_holds_up_no_thread(loop):
    loop.loop = asyncio.new_event_loop()
    loop.loop.close()
    assert run_batch(asyncio.sleep, loop) == (0, Interrupted)


def test_handlers_run_on_the_applications_loop_and_a_pause_waits_for_them(world):
    results, letters = world.output("results"), world.output("dead-letters")
    outcome = {"kind": "letter", "service": world.name, "id": "o", "outcome": "parked"}
    outcomes = world.kafka.create(f"{world.name}.outcomes")
    world.kafka.send(outcomes, outcome | {"final": False, "attempts": 1})
    world.feed([1, 2])

    async def main():
        loops, release = [], asyncio.Event()

        async def note(_):
            loops.append(asyncio.get_running_loop())

        async def handle(message):
            await note(message)
            await release.wait()

        async with Client(world.service(handle, on_retry=note, on_outcome=note)) as client:
            until = partial(client.wait_until_async, timeout=TIMEOUT)
            await asyncio.to_thread(world.beats.first, status="up")
            world.retry("r", {"payload": 1})
            await until(lambda _: len(loops) == 3)
            world.set_paused(True, 1)
            await until(lambda _: client._supervisor.reconciler.pools[0].paused)
            with pytest.raises(TimeoutError):
                await client.wait_until_async(lambda now: now.queues["work"].paused, 0.1)
            release.set()
            assert (await until(lambda now: now.generation)).queues["work"].paused
            letter = Letter("l", Failure("busy", status=503), payload=1)
            assert await client.send_async(letter) == "retry"
        assert loops == [asyncio.get_running_loop()] * 3

    asyncio.run(main())
    assert world.kafka.commits(world.group) == {0: 1}
    assert results.first(id="r")["ok"]
    assert letters.first(id="l")["status"] == 503


@pytest.mark.parametrize(
    "ending", ["blocking shutdown", pytest.param("end of the loop", marks=pytest.mark.platform)]
)
def test_a_coroutine_that_is_cut_short_is_neither_committed_nor_handed_over(world, ending):
    letters, clients = world.kafka.create(f"{world.name}.dead-letters"), []
    world.feed([0, 1, 2])

    async def main():
        stuck = asyncio.Event()

        async def handle(message):
            if message.value() == b"1":
                stuck.set()
                await asyncio.Event().wait()

        # A shutdown that waited for the handler would outlast the test.
        service = world.service(handle, {"dead_letter_after": 1}, shutdown_timeout=3_600)
        clients.append(Client(service))

        async def serve():
            async with clients[0]:
                await asyncio.Event().wait()

        if ending == "blocking shutdown":
            with clients[0]:
                await asyncio.wait_for(stuck.wait(), TIMEOUT)
        else:
            # `asyncio.run` then cancels this task and the handler's at once.
            serving = asyncio.create_task(serve())
            await asyncio.wait_for(stuck.wait(), TIMEOUT)
            assert not serving.done()

    thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
    thread.start()
    eventually("the shutdown", lambda: not thread.is_alive())
    assert clients[0].applied.status == "stopping"
    assert world.kafka.commits(world.group) == {0: 1}
    assert world.kafka.ends(letters) == {0: 0}


@pytest.mark.platform
@pytest.mark.parametrize("handler", ["async", "plain"])
def test_fastapi_ends_its_running_handler_and_commits_on_sigterm(world, tmp_path, handler):
    world.feed([1, 2])
    command = [sys.executable, "-m", "uvicorn", "fastapi_service:app", "--port", str(free_port())]
    variables = {"WEIR_BROKERS": world.kafka.brokers, "WEIR_PREFIX": world.name, "HANDLER": handler}
    variables["PYTHONPATH"] = f"{ROOT}/sdk/python/src:{Path(__file__).parent}"
    server = Process(command, variables, tmp_path / "uvicorn.log")
    try:
        server.expect("the handler", lambda: server.events("begin"))
        server.stop()
    finally:
        server.kill()
    assert server.sequence("begin", "end", "closed") == ["begin", "end", "closed"]
    assert world.kafka.commits(world.group) == {0: 1}
    world.beats.first(status="stopping")
