package weir.spring.queues;

import java.util.List;
import weir.spring.wire.Connection;
import weir.spring.wire.Deadline;

/**
 * Consumers that one framework object runs, such as a listener container or a Kafka Streams
 * instance. Workloads of one name form a queue, which Weir pauses and scales as one. Only {@link
 * #close} and {@link #awaitEmpty} may block, since heartbeats wait for the other methods.
 */
public interface Workload {
  /** The number of running consumers, and the totals of all consumers so far. */
  record Counts(int consumers, long processed, long failed, long busyNanos) {
    public static final Counts NONE = new Counts(0, 0, 0, 0);

    Counts plus(Counts other) {
      return new Counts(
          consumers + other.consumers,
          processed + other.processed,
          failed + other.failed,
          busyNanos + other.busyNanos);
    }
  }

  /** Returns the name, group and topics of its queue. */
  QueueSpec spec();

  /** Returns how its consumers reach Kafka. */
  Connection connection();

  /** Returns the number of consumers that the application has set. */
  int configuredCount();

  /** Returns false if it keeps its number of consumers, so that a scale to 0 pauses it. */
  boolean isScalable();

  /** Returns whether it can keep to a number of records a second. */
  boolean canThrottle();

  /** Returns whether it can be handed the record of a dead letter again. */
  boolean canReplay();

  /** Sets what Weir demands of it, which takes effect later. */
  void setDesiredState(DesiredState next);

  /** Returns whether the last desired state is in full effect. */
  boolean isApplied();

  /** Returns whether Weir's pause is in force, and no record is being processed. */
  boolean isPaused();

  /** Returns whether the application itself has paused it, or one of its partitions. */
  boolean isPausedByApplication();

  /** Returns its numbers for a heartbeat. */
  Counts counts();

  /** Returns the Kafka client ids of the running consumers. */
  List<String> clientIds();

  /** Starts to apply the desired state. It is called before the consumers start. */
  void open();

  /** Stops applying the desired state, and leaves the consumers to the application. */
  void abandon();

  /** Begins to stop the consumers, unless the application already has. */
  void close(Deadline deadline) throws InterruptedException;

  /** Waits until the consumers have committed and left. */
  void awaitEmpty(Deadline deadline) throws InterruptedException;
}
