package weir.spring.streams;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.List;
import org.apache.kafka.streams.processor.internals.StreamThread;

/**
 * Makes the threads of a paused Kafka Streams instance commit at once, and tells when they have.
 *
 * <p>Two things still run processors after {@code KafkaStreams.pause()} has returned. A thread
 * finishes its batch, and its next commit, by default up to 30 s later, flushes the stores' caches
 * to the processors downstream. A thread commits between batches, so a commit that ends after the
 * pause proves that both are over. Kafka Streams has no call for that, so this class sets the
 * thread's time of its last commit to 0, and waits until the thread has replaced it.
 */
final class ForcedCommit {
  private static final VarHandle LAST_COMMIT_MS = findField();

  private final List<StreamThread> threads;

  ForcedCommit(List<StreamThread> threads) {
    this.threads = threads;
    threads.forEach(thread -> LAST_COMMIT_MS.setVolatile(thread, 0L));
  }

  /** Throws a {@link LinkageError} if this version of Kafka Streams lacks the field. */
  static void requirePossible() {
    // Calling any method initializes the class.
  }

  boolean isDone() {
    return threads.stream()
        .allMatch(
            thread ->
                thread.state() == StreamThread.State.DEAD
                    || (long) LAST_COMMIT_MS.getVolatile(thread) != 0);
  }

  private static VarHandle findField() {
    try {
      return MethodHandles.privateLookupIn(StreamThread.class, MethodHandles.lookup())
          .findVarHandle(StreamThread.class, "lastCommitMs", long.class);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("Weir does not support this version of Kafka Streams", e);
    }
  }
}
