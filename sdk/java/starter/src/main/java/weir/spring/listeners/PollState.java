package weir.spring.listeners;

import java.lang.reflect.Field;
import java.util.Collection;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.util.ReflectionUtils;

/**
 * The private state of one consumer's poll loop in Spring Kafka, which has no getter. Only the
 * consumer's own thread may use it.
 */
final class PollState {
  private static final Field LOOP = field(KafkaMessageListenerContainer.class, "listenerConsumer");
  private static final Field UNACKNOWLEDGED = field(LOOP.getType(), "offsetsInThisBatch");
  private static final Field FAILED_FUTURES = field(LOOP.getType(), "failedRecords");
  private static final Field SET_ASIDE = field(LOOP.getType(), "remainingRecords");
  private static final Field PAUSED = field(LOOP.getType(), "consumerPaused");
  private static final Field PAUSED_SINGLY = field(LOOP.getType(), "pausedPartitions");
  private static final Field PAUSED_FOR_NACK = field(LOOP.getType(), "pausedForNack");
  private static final Field MUST_PAUSE = field(LOOP.getType(), "pauseForPending");
  private static final Field CONSUMER = field(LOOP.getType(), "consumer");
  private static final Field AUTO_COMMIT = field(LOOP.getType(), "autoCommit");

  private final Object loop;

  // A child is the container of one consumer, within a concurrent container.
  PollState(MessageListenerContainer child) {
    loop = ReflectionUtils.getField(LOOP, child);
  }

  /** Loads this class, which throws a {@link LinkageError} if Spring Kafka lacks a field. */
  static void requireReadable() {
    Objects.requireNonNull(LOOP);
  }

  /** Returns whether a listener's future or an asynchronous acknowledgment is outstanding. */
  private boolean hasUnacknowledgedRecords() {
    return ReflectionUtils.getField(UNACKNOWLEDGED, loop) instanceof Map<?, ?> offsets
        && !offsets.isEmpty();
  }

  /** Returns whether a record is unacknowledged, or has failed and awaits the error handler. */
  boolean hasUnfinishedRecords() {
    return hasUnacknowledgedRecords()
        || !((Collection<?>) ReflectionUtils.getField(FAILED_FUTURES, loop)).isEmpty();
  }

  /**
   * Makes Spring pause the consumer while a pause with {@code pauseImmediate} has set the
   * unprocessed records of a poll aside, as Spring does by itself after an error. Otherwise a
   * {@code resume()} before the next poll lets the consumer fetch more, and Spring then stops the
   * container permanently.
   */
  void pauseWhileRecordsAreSetAside() {
    if (ReflectionUtils.getField(SET_ASIDE, loop) != null && !isPaused()) {
      ReflectionUtils.setField(MUST_PAUSE, loop, true);
    }
  }

  /**
   * Seeks back to the records that Spring has set aside after a pause or an error, so that a poll
   * returns them again. It returns how many stay, because Spring awaits their acknowledgment.
   */
  int putBackRecordsSetAside(Consumer<?, ?> consumer) {
    if (!(ReflectionUtils.getField(SET_ASIDE, loop) instanceof ConsumerRecords<?, ?> records)) {
      return 0;
    }
    if (hasUnacknowledgedRecords()) {
      return records.count();
    }
    for (TopicPartition partition : records.partitions()) {
      consumer.seek(partition, records.records(partition).get(0).offset());
    }
    ReflectionUtils.setField(SET_ASIDE, loop, null);
    return 0;
  }

  /** Returns whether Spring has paused the whole consumer. */
  boolean isPaused() {
    return Boolean.TRUE.equals(ReflectionUtils.getField(PAUSED, loop));
  }

  /** Takes out the partitions that Spring has paused one by one, or for a {@code nack}. */
  void removePausedBySpring(Collection<TopicPartition> partitions) {
    partitions.removeAll((Collection<?>) ReflectionUtils.getField(PAUSED_SINGLY, loop));
    partitions.removeAll((Collection<?>) ReflectionUtils.getField(PAUSED_FOR_NACK, loop));
  }

  boolean autoCommits() {
    return Boolean.TRUE.equals(ReflectionUtils.getField(AUTO_COMMIT, loop));
  }

  /** Makes Spring use this consumer from its next call on. */
  void replaceConsumer(Consumer<?, ?> consumer) {
    ReflectionUtils.setField(CONSUMER, loop, consumer);
  }

  private static Field field(Class<?> owner, String name) {
    Field field = Objects.requireNonNull(ReflectionUtils.findField(owner, name), name);
    ReflectionUtils.makeAccessible(field);
    return field;
  }
}
