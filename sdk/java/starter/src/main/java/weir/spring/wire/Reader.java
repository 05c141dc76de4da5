package weir.spring.wire;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/**
 * A consumer of one of Weir's topics, which joins no group. It is kept across the errors of the
 * loop that uses it.
 */
final class Reader {
  static final Duration REQUEST_TIMEOUT = Duration.ofSeconds(3);
  static final Duration RETRY_DELAY = Duration.ofMillis(500);

  /** A record ends a poll at once, so this timeout adds no latency. */
  static final Duration IDLE_POLL_TIMEOUT = Duration.ofSeconds(1);

  private final InstanceContext instanceContext;
  private final String role;
  private final Map<String, ?> properties;
  private Consumer<byte[], byte[]> consumer;

  /**
   * The consumer that {@link #readableEnd} uses. It is kept after a failed request, since each new
   * one logs all of its settings.
   */
  private Consumer<byte[], byte[]> probe;

  // The role, such as "control", goes into the names of the thread and of the Kafka clients.
  Reader(InstanceContext instanceContext, String role, Map<String, ?> properties) {
    this.instanceContext = instanceContext;
    this.role = role;
    this.properties = properties;
  }

  /** Runs the step in a loop, and closes the consumer on that thread when the loop ends. */
  Loop start(String task, Loop.Step step) {
    // The task completes the log message "Cannot ..." when a step fails.
    return Loop.start(role, task, RETRY_DELAY, instanceContext.quiet().cover(step), this::close);
  }

  Consumer<byte[], byte[]> consumer() {
    if (consumer == null) {
      // reading() supplies the connection over which this instance reads Weir's topics.
      consumer = instanceContext.reading().get().reader(instanceContext.clientId(role), properties);
    }
    return consumer;
  }

  /** Returns a topic's partitions. It asks the broker only if the topic is not in the cache. */
  List<TopicPartition> partitions(String topic) {
    List<TopicPartition> found =
        consumer().partitionsFor(topic, REQUEST_TIMEOUT).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    if (found.isEmpty()) {
      // Left assigned, the consumer would log the missing topic ten times a second.
      if (!consumer.assignment().isEmpty()) {
        consumer.unsubscribe();
      }
      throw missingTopic();
    }
    return found;
  }

  static UnknownTopicOrPartitionException missingTopic() {
    return new UnknownTopicOrPartitionException("the topic does not exist; has Weir run yet?");
  }

  /**
   * Returns the high watermark of a partition. A {@code read_committed} consumer is told only where
   * the first open transaction begins, and committed records may lie beyond that.
   *
   * <p>It also fetches once, and so throws if this client may describe the topic but not read it.
   */
  long readableEnd(TopicPartition partition) {
    if (probe == null) {
      Map<String, ?> own = Map.of("isolation.level", "read_uncommitted", "fetch.max.wait.ms", 0);
      probe = instanceContext.reading().get().reader(instanceContext.clientId(role + "-end"), own);
    }
    long end = probe.endOffsets(List.of(partition), REQUEST_TIMEOUT).get(partition);
    probe.assign(List.of(partition));
    probe.seek(partition, end);
    Deadline deadline = Deadline.in(REQUEST_TIMEOUT);
    for (double before = answeredFetches(); answeredFetches() == before; ) {
      if (deadline.hasPassed()) {
        throw new TimeoutException("the broker has answered no fetch of " + partition);
      }
      probe.poll(Duration.ofMillis(10));
    }
    closeProbe();
    return end;
  }

  /** Counts the fetch responses. An empty poll cannot tell an empty response from none. */
  private double answeredFetches() {
    return probe.metrics().values().stream()
        .filter(metric -> metric.metricName().name().equals("fetch-total"))
        .mapToDouble(metric -> ((Number) metric.metricValue()).doubleValue())
        .sum();
  }

  private void closeProbe() {
    Consumer<byte[], byte[]> old = probe;
    probe = null;
    if (old != null) {
      old.close();
    }
  }

  private void close() {
    if (consumer != null) {
      consumer.close();
    }
    closeProbe();
  }
}
