"""Brings the consumers in line with the control record, in which Weir says which of the service's
queues are paused or throttled, and how many consumers each instance runs.

Every change goes through `_change`, which starts, pauses and stops consumers, and then publishes
what has taken effect. A consumer takes the lock only to begin and to end a batch. In between it
reads only its flag `halt`. A queue counts as paused once the batches of all its consumers have
ended.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from ._checks import Json, truncate, without_none
from ._control import Control
from ._failure import Failure
from ._kafka import Partition
from ._problems import log
from ._settings import Queue, Service
from ._throttle import TokenBucket, instance_rate
from ._turn import Turn

# A batch that runs longer is cut short, so that its consumer polls and commits.
_MAX_BATCH_TIME = 1.0

Status = Literal["starting", "up", "stopping"]
# A waiting instance does not know its control state (the latest control record) yet, and consumes
# nothing. A standalone instance consumes without one, because Weir is not installed or the setting
# is `obey="never"`.
Phase = Literal["waiting", "standalone", "obeying", "stopping"]


@dataclass(frozen=True)
class QueueState:
    """The state of one queue on this instance.

    `paused` is true once the queue is paused and no handler is running. `consumers` counts those
    that have subscribed and not yet left the group.
    """

    paused: bool = False
    consumers: int = 0


@dataclass(frozen=True)
class Applied:
    """The state that an instance has reached.

    `control` is the last control record that has taken full effect. `problem` says why the instance
    cannot read its control state or its retry commands, if it cannot.
    """

    status: Status
    control: Control | None
    queues: Mapping[str, QueueState]
    problem: str | None = None

    @property
    def generation(self) -> int | None:
        return None if self.control is None else self.control.generation

    def rate(self, queue: str) -> float | None:
        """Returns the records a second that `queue` is throttled to, over all instances."""
        own = None if self.control is None else self.control.queues.get(queue)
        return None if own is None else own.rate


@dataclass(eq=False)
class Pool:
    """The consumers of one queue."""

    queue: Queue
    paused: bool = False
    members: "dict[int, ConsumerHandle]" = field(default_factory=dict)
    processed: int = 0
    # The number of handler calls that failed.
    failed: int = 0
    # The seconds that the consumers have spent on finished batches.
    busy: float = 0.0
    # The unprocessed records on this instance's partitions.
    backlog: int | None = None
    # The number of retries of this queue's dead letters that are running.
    retries: int = 0
    # If the queue is declared with one consumer, that one and the retries take turns.
    turn: Turn = field(default_factory=Turn)
    # The tokens that pay for handler calls, while the queue is throttled.
    bucket: TokenBucket | None = None
    # The number of partitions of the queue's topics, once it is known.
    partition_count: int | None = None

    def state(self) -> QueueState:
        members = self.members.values()
        idle = not self.retries and all(member.busy_since is None for member in members)
        return QueueState(self.paused and idle, sum(member.subscribed for member in members))


@dataclass(eq=False, slots=True)
class ConsumerHandle:
    """The state that one consumer thread shares with the reconciler."""

    pool: Pool
    number: int
    # The consumer reads this flag before each record, and ends its batch if it is set.
    halt: bool = False
    # Whether the consumer has been told to leave its group.
    leaving: bool = False
    # Whether the thread is still creating its Kafka client, which may wait long for a sign-in
    # token.
    creating: bool = False
    subscribed: bool = False
    busy_since: float | None = None
    partitions: frozenset[Partition] = frozenset()
    # The consumer's place in line for a token, while it waits for one.
    ticket: int | None = None


class Reconciler:
    def __init__(
        self, service: Service, spawn_consumer: Callable[[ConsumerHandle], object]
    ) -> None:
        self._instance = service.instance
        self._spawn_consumer = spawn_consumer
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._control: Control | None = None
        self._is_applied = False
        self._control_problem: str | None = None
        self._retry_problem: str | None = None
        # Whether the broker refuses to let this instance read its retry commands.
        self.retries_forbidden = False
        self.phase: Phase = "waiting"
        self.pools = [Pool(queue) for queue in service.queues]
        self.applied = Applied("starting", None, {q.name: QueueState() for q in service.queues})
        # Setting this event makes the reporter send a heartbeat at once.
        self.heartbeat_due = threading.Event()

    def obey(self, control: Control | None) -> None:
        with self._change():
            if self.phase != "stopping":
                self.phase, self._control, self._control_problem = "obeying", control, None

    def run_standalone(self) -> None:
        with self._change():
            if self.phase == "waiting":
                self.phase = "standalone"
            self._control_problem = None

    def end_standalone(self) -> None:
        """Stops the consumers if they were started without a control state."""
        with self._change():
            if self.phase == "standalone":
                self.phase = "waiting"

    def set_control_problem(self, problem: str) -> None:
        with self._change():
            self._control_problem = truncate(problem)

    def set_retry_problem(self, problem: str | None) -> None:
        with self._change():
            self._retry_problem = problem and truncate(problem)

    def stop(self) -> None:
        with self._change():
            self.phase = "stopping"

    def tick(self) -> None:
        """Cuts long batches short, and replaces any consumer that could not be started."""
        with self._change():
            overdue = time.monotonic() - _MAX_BATCH_TIME
            for pool in self.pools:
                for member in pool.members.values():
                    member.halt |= member.busy_since is not None and member.busy_since < overdue

    def take_token(self, member: ConsumerHandle) -> float:
        """Pays for one handler call if the queue is throttled, and returns 0. Otherwise it returns
        the seconds to wait before asking again, and the consumer keeps its place in line.
        """
        with self._lock:
            if (bucket := member.pool.bucket) is None:
                return 0.0
            now = time.monotonic()
            ticket = member.ticket or bucket.reserve(now)
            wait = bucket.wait(ticket, now)
            member.ticket = ticket if wait else None
            return wait

    def begin_batch(self, member: ConsumerHandle, has_token: bool) -> bool:
        """Begins a batch, if handlers may run. Under a throttle, that takes a token."""
        with self._lock:
            lacks_token = member.pool.bucket is not None and not has_token
            member.halt = member.leaving or member.pool.paused or lacks_token
            if not member.halt:
                member.busy_since = time.monotonic()
            return not member.halt

    def end_batch(self, member: ConsumerHandle, processed: int, failed: bool) -> float:
        """Ends the batch, and returns the time that it took."""
        with self._lock:
            now = time.monotonic()
            took, member.busy_since = now - (member.busy_since or now), None
            member.pool.busy += took
            member.pool.processed += processed
            member.pool.failed += failed
            if not self._is_applied:
                self._publish()
            return took

    def set_creating(self, member: ConsumerHandle, creating: bool) -> None:
        with self._change():
            member.creating = creating

    def set_subscribed(self, member: ConsumerHandle, subscribed: bool) -> None:
        with self._change():
            member.subscribed = subscribed

    def set_partitions(self, member: ConsumerHandle, partitions: frozenset[Partition]) -> None:
        with self._lock:
            member.partitions = partitions
            self._update_throttle(member.pool)

    def set_partition_count(self, pool: Pool, count: int) -> None:
        with self._lock:
            pool.partition_count = count
            self._update_throttle(pool)

    def remove_member(self, member: ConsumerHandle) -> None:
        with self._change():
            del member.pool.members[member.number]

    def partitions(self, pool: Pool) -> set[Partition]:
        with self._lock:
            return {
                partition for member in pool.members.values() for partition in member.partitions
            }

    @contextmanager
    def running_retry(self, pool: Pool | None, queue: str | None) -> Iterator[None]:
        """Counts a retry as work of `pool` while it runs, or raises `Failure` if it may not start.
        Weir sends no retry during a pause, but one may already have been on its way.
        """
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
        """Returns the applied state and the figures of each queue, taken under one lock."""
        with self._lock:
            return self.applied, [self._report(pool, time.monotonic()) for pool in self.pools]

    def _report(self, pool: Pool, now: float) -> Json:
        state = pool.state()
        running = sum(now - (member.busy_since or now) for member in pool.members.values())
        return without_none(
            {
                "name": pool.queue.name,
                "paused": state.paused,
                "consumers": state.consumers,
                "backlog": pool.backlog,
                "processed": pool.processed,
                "failed": pool.failed,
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
        """Returns whether a queue should be paused, and how many consumers it should have."""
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
        self._update_throttle(pool)
        for member in pool.members.values():
            member.leaving |= member.number >= wanted.consumers
            member.halt |= member.leaving or pool.paused
        for number in range(wanted.consumers):
            if number not in pool.members:
                member = ConsumerHandle(pool, number)
                try:
                    self._spawn_consumer(member)
                except RuntimeError as error:
                    log.warning("cannot start a consumer of %s: %s", pool.queue.name, error)
                    return
                pool.members[number] = member

    def _update_throttle(self, pool: Pool) -> None:
        """Sets a queue's rate on this instance, from the control record and its partitions."""
        control = None if self._control is None else self._control.queues.get(pool.queue.name)
        if control is None or control.rate is None:
            pool.bucket = None
        else:
            now = time.monotonic()
            if pool.bucket is None:
                pool.bucket = TokenBucket(now)
                # The running batches have paid for nothing, so they end.
                for member in pool.members.values():
                    member.halt = True
            rate = instance_rate(control, self.partitions(pool), pool.partition_count)
            pool.bucket.set_rate(rate, now)
        # A ticket that outlasted a pause would let every consumer start at once.
        if pool.bucket is None or pool.paused:
            for member in pool.members.values():
                member.ticket = None

    def _publish(self) -> None:
        """Updates `applied`, and asks for an early heartbeat if Weir should hear of the change."""
        old, queues = self.applied, {pool.queue.name: pool.state() for pool in self.pools}
        self._is_applied = is_applied = all(
            queues[pool.queue.name] == self._wanted(pool.queue)
            and not any(member.leaving and not member.creating for member in pool.members.values())
            for pool in self.pools
        )
        problem = self._control_problem or self._retry_problem
        if self.phase == "stopping":
            new = Applied("stopping" if is_applied else old.status, old.control, queues, problem)
        elif self.phase == "waiting":
            new = Applied("starting", old.control, queues, problem)
        else:
            new = Applied("up", self._control if is_applied else old.control, queues, problem)
        if new != old:
            self.applied = new
            self._changed.notify_all()
            flipped = any(state.paused != old.queues[name].paused for name, state in queues.items())
            is_notable = is_applied or flipped or (new.status, problem) != (old.status, old.problem)
            if is_notable and self.phase != "stopping":
                self.heartbeat_due.set()
