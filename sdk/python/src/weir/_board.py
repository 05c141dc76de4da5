"""Where what Weir wants meets what the consumers do. Every change goes through one function, which
starts and dismisses consumers and publishes what has taken effect.

A consumer takes the board's lock to begin and to end a batch. Within a batch it reads one flag, and
a queue counts as paused once all of its batches have ended.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from ._checks import Json, cut, present
from ._control import Control
from ._failure import Failure
from ._faults import log
from ._kafka import Partition
from ._settings import Queue, Service

# A batch that runs longer is cut short, so that its consumer polls and commits.
_LONGEST_BATCH = 1.0

Status = Literal["starting", "up", "stopping"]
# While guessing it consumes with no control state: Weir is not installed, or not to be obeyed.
Phase = Literal["waiting", "guessing", "obeying", "stopping"]


@dataclass(frozen=True)
class QueueState:
    """`paused` is true once no handler runs. `consumers` have subscribed and not yet left."""

    paused: bool = False
    consumers: int = 0


@dataclass(frozen=True)
class Applied:
    """What an instance is really doing. `control` is the last record that took full effect.

    `problem` says why it cannot read its control state or its retry commands, while that is so.
    """

    status: Status
    control: Control | None
    queues: Mapping[str, QueueState]
    problem: str | None = None

    @property
    def generation(self) -> int | None:
        return None if self.control is None else self.control.generation


@dataclass(eq=False)
class Pool:
    """The consumers of one queue."""

    queue: Queue
    paused: bool = False
    seats: "dict[int, Seat]" = field(default_factory=dict)
    processed: int = 0
    busy: float = 0.0
    backlog: int | None = None
    # The retries of this queue's letters that are running now.
    retries: int = 0

    def state(self) -> QueueState:
        seats = self.seats.values()
        idle = not self.retries and all(seat.busy_since is None for seat in seats)
        return QueueState(self.paused and idle, sum(seat.subscribed for seat in seats))


@dataclass(eq=False, slots=True)
class Seat:
    """One consumer's place in its pool."""

    pool: Pool
    number: int
    # Read before each record: no further handler of this batch may start.
    halt: bool = False
    leaving: bool = False
    subscribed: bool = False
    busy_since: float | None = None
    partitions: frozenset[Partition] = frozenset()


class Board:
    def __init__(self, service: Service, fill: Callable[[Seat], object]) -> None:
        self._instance = service.instance
        self._fill = fill
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._control: Control | None = None
        self._settled = False
        self._control_problem: str | None = None
        self._retry_problem: str | None = None
        # Whether the broker refuses to let this instance read its retry commands.
        self.retries_forbidden = False
        self.phase: Phase = "waiting"
        self.pools = [Pool(queue) for queue in service.queues]
        self.applied = Applied("starting", None, {q.name: QueueState() for q in service.queues})
        # Asks for a heartbeat now.
        self.news = threading.Event()

    def obey(self, control: Control | None) -> None:
        with self._change():
            if self.phase != "stopping":
                self.phase, self._control, self._control_problem = "obeying", control, None

    def stop_waiting(self) -> None:
        with self._change():
            if self.phase == "waiting":
                self.phase = "guessing"
            self._control_problem = None

    def wait_again(self) -> None:
        """Stops consumers that were started without a control state. Others keep the last state."""
        with self._change():
            if self.phase == "guessing":
                self.phase = "waiting"

    def set_control_problem(self, problem: str) -> None:
        with self._change():
            self._control_problem = cut(problem)

    def set_retry_problem(self, problem: str | None) -> None:
        with self._change():
            self._retry_problem = problem and cut(problem)

    def stop(self) -> None:
        with self._change():
            self.phase = "stopping"

    def tick(self) -> None:
        """Cuts long batches short, and replaces any consumer that could not be started."""
        with self._change():
            overdue = time.monotonic() - _LONGEST_BATCH
            for pool in self.pools:
                for seat in pool.seats.values():
                    seat.halt |= seat.busy_since is not None and seat.busy_since < overdue

    def begin(self, seat: Seat) -> bool:
        """Begins a batch, if handlers may run."""
        with self._lock:
            seat.halt = seat.leaving or seat.pool.paused
            if not seat.halt:
                seat.busy_since = time.monotonic()
            return not seat.halt

    def end(self, seat: Seat, processed: int) -> float:
        """Ends the batch, and gives the time that it took."""
        with self._lock:
            now = time.monotonic()
            took, seat.busy_since = now - (seat.busy_since or now), None
            seat.pool.busy += took
            seat.pool.processed += processed
            if not self._settled:
                self._publish()
            return took

    def set_subscribed(self, seat: Seat, subscribed: bool) -> None:
        with self._change():
            seat.subscribed = subscribed

    def vacate(self, seat: Seat) -> None:
        with self._change():
            del seat.pool.seats[seat.number]

    def partitions(self, pool: Pool) -> set[Partition]:
        with self._lock:
            return {partition for seat in pool.seats.values() for partition in seat.partitions}

    @contextmanager
    def admit(self, pool: Pool | None, queue: str | None) -> Iterator[None]:
        """Lets a retry run, as work of `pool` if its letter has one. Weir sends none during a
        pause, but one may have been on its way."""
        with self._lock:
            name = queue if pool is None else pool.queue.name
            paused = self._control is not None and self._control.pauses(name)
            if paused or self.phase == "stopping":
                why = f"{self._instance} is {'paused' if paused else 'stopping'}"
                raise Failure(why, sent=False, exception="NotStarted")
            if self.phase == "waiting":
                why = f"{self._instance} has not read its control state, so it may be paused"
                raise Failure(why, sent=False, exception="NotStarted")
            if pool is not None:
                pool.retries += 1
        try:
            yield
        finally:
            if pool is not None:
                with self._change():
                    pool.retries -= 1

    def wait_until(
        self, condition: Callable[[Applied], object], timeout: float | None
    ) -> Applied | None:
        deadline = None if timeout is None else time.monotonic() + timeout
        # The caller's code runs outside the lock, so that it cannot hold up the consumers.
        while not condition(applied := self.applied):
            with self._changed:
                left = None if deadline is None else deadline - time.monotonic()
                if self.applied is applied and not self._changed.wait(left):
                    return None
        return applied

    def report(self) -> tuple[Applied, list[Json]]:
        """What is applied and the figures of each queue, as of one instant."""
        with self._lock:
            return self.applied, [self._report(pool, time.monotonic()) for pool in self.pools]

    def _report(self, pool: Pool, now: float) -> Json:
        state = pool.state()
        running = sum(now - (seat.busy_since or now) for seat in pool.seats.values())
        return present(
            {
                "name": pool.queue.name,
                "paused": state.paused,
                "consumers": state.consumers,
                "backlog": pool.backlog,
                "processed": pool.processed,
                "busyMs": round((pool.busy + running) * 1_000, 3),
            }
        )

    @contextmanager
    def _change(self) -> Iterator[None]:
        with self._lock:
            yield
            for pool in self.pools:
                self._reconcile(pool)
            self._publish()

    def _wanted(self, queue: Queue) -> QueueState:
        control = self._control
        if self.phase == "waiting":
            return QueueState()
        paused = control is not None and control.pauses(queue.name)
        if self.phase == "stopping":
            return QueueState(paused, 0)
        share = None if control is None else control.share(queue.name, self._instance)
        return QueueState(paused, queue.consumers if share is None else share)

    def _reconcile(self, pool: Pool) -> None:
        wanted = self._wanted(pool.queue)
        pool.paused = wanted.paused
        for seat in pool.seats.values():
            seat.leaving |= seat.number >= wanted.consumers
            seat.halt |= seat.leaving or pool.paused
        for number in range(wanted.consumers):
            if number not in pool.seats:
                seat = Seat(pool, number)
                try:
                    self._fill(seat)
                except RuntimeError as error:
                    log.warning("cannot start a consumer of %s: %s", pool.queue.name, error)
                    return
                pool.seats[number] = seat

    def _publish(self) -> None:
        old, queues = self.applied, {pool.queue.name: pool.state() for pool in self.pools}
        self._settled = settled = all(
            queues[pool.queue.name] == self._wanted(pool.queue)
            and not any(seat.leaving for seat in pool.seats.values())
            for pool in self.pools
        )
        problem = self._control_problem or self._retry_problem
        if self.phase == "stopping":
            new = Applied("stopping" if settled else old.status, old.control, queues, problem)
        elif self.phase == "waiting":
            new = Applied("starting", old.control, queues, problem)
        else:
            new = Applied("up", self._control if settled else old.control, queues, problem)
        if new != old:
            self.applied = new
            self._changed.notify_all()
            flipped = any(state.paused != old.queues[name].paused for name, state in queues.items())
            is_news = settled or flipped or (new.status, problem) != (old.status, old.problem)
            if is_news and self.phase != "stopping":
                self.news.set()
