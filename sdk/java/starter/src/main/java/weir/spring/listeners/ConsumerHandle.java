package weir.spring.listeners;

import java.time.Duration;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.wire.Deadline;

/**
 * The state of one consumer of a listener container. Only the consumer's own thread writes it,
 * apart from {@code mustSeekToCommits} and {@code wokenIn}. {@link PauseController} numbers Weir's
 * pauses, so that having stopped for an earlier pause does not count for the current one.
 */
final class ConsumerHandle {
  /** How long after a failure the listener's earlier asynchronous work may still be expected. */
  private static final Duration STUCK_AFTER = Duration.ofSeconds(10);

  /** The single-consumer container that Spring's concurrent container created for this consumer. */
  final MessageListenerContainer child;

  final PollState pollState;

  /** Whether work that the listener has handed to other threads was unfinished at the last poll. */
  volatile boolean hasAsyncWork;

  /** The number of the pause in which the consumer was last seen with all partitions paused. */
  volatile long pausedIn = -1;

  /** The number of the pause for which the consumer's poll was last woken. */
  volatile long wokenIn = -1;

  /** Whether a call has failed since the last poll, so that the error handler may be at work. */
  volatile boolean isInErrorHandler;

  /** The partitions that the application has paused on the {@code Consumer} itself. */
  final Set<TopicPartition> pausedDirectly = new HashSet<>();

  /** Whether Spring has paused the consumer for Weir, and will then resume those partitions too. */
  boolean mustPauseDirectlyAgain;

  /** The batch that the error handler has, or null. */
  volatile FailedBatch failedBatch;

  /** The records of the listener's current call, unless a future has taken them over. */
  int inCall;

  /** What limits the consumer's polls. It is null until the queue is first throttled. */
  volatile ThrottledConsumer throttled;

  /** Whether Weir may have moved the group's offsets while this consumer stayed open. */
  volatile boolean mustSeekToCommits;

  private final AtomicLong processed = new AtomicLong();
  private final AtomicLong failed = new AtomicLong();
  private final AtomicLong deferred = new AtomicLong();
  private volatile long callsAtFailure = -1;
  private volatile Deadline stuckAt;
  private boolean busy;
  private long busySince;
  private long busyNanos;

  ConsumerHandle(MessageListenerContainer child) {
    this.child = child;
    pollState = new PollState(child);
  }

  /** Only the consumer's thread may call this, since it reads without the lock. */
  boolean isBusy() {
    return busy;
  }

  /** Begins to time the records of one poll, which is cheaper than timing each record. */
  synchronized void beginBusyPeriod() {
    busy = true;
    busySince = System.nanoTime();
    pausedIn = -1;
  }

  synchronized void endBusyPeriod() {
    busyNanos = busyNanos();
    busy = false;
  }

  /** Counts the records of the current call, which has returned. */
  void countProcessed() {
    processed.setRelease(processed.getPlain() + inCall);
  }

  /** Hands the records of the current call to a future, and returns how many they are. */
  int defer() {
    int records = inCall;
    inCall = 0;
    deferred.addAndGet(records);
    return records;
  }

  void countFailed(int records) {
    isInErrorHandler = true;
    failed.addAndGet(records);
    stuckAt = Deadline.in(STUCK_AFTER);
    callsAtFailure = calls();
  }

  /** Returns whether the listener's last call failed, and that was a while ago. */
  boolean isStuck() {
    return callsAtFailure == calls() && stuckAt.hasPassed();
  }

  long failed() {
    return failed.get();
  }

  /** Returns how many records the listener has been called with. */
  long calls() {
    return processed() + failed() + deferred.get();
  }

  long processed() {
    return processed.get();
  }

  synchronized long busyNanos() {
    return busyNanos + (busy ? System.nanoTime() - busySince : 0);
  }
}
