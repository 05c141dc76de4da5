package weir.spring.wire;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** A consumer with no group, which lasts through the faults of the loop that uses it. */
final class Reader {
  static final Duration REQUEST_TIMEOUT = Duration.ofSeconds(3);
  static final Duration RETRY_DELAY = Duration.ofMillis(500);

  /** A record ends the wait at once. */
  static final Duration IDLE_POLL = Duration.ofSeconds(1);

  private final Link link;
  private final String role;
  private final Map<String, ?> properties;
  private Consumer<byte[], byte[]> consumer;

  Reader(Link link, String role, Map<String, ?> properties) {
    this.link = link;
    this.role = role;
    this.properties = properties;
  }

  /** Runs the step in a loop, and closes the consumer on that thread when the loop ends. */
  Loop start(String task, Loop.Step step) {
    return Loop.start(role, task, RETRY_DELAY, step, this::close);
  }

  Consumer<byte[], byte[]> consumer() {
    if (consumer == null) {
      consumer = link.reading().get().reader(link.clientId(role), properties);
    }
    return consumer;
  }

  /** Asks the broker only if the consumer does not know the topic, as after it was deleted. */
  List<TopicPartition> partitions(String topic) {
    List<TopicPartition> found =
        consumer().partitionsFor(topic, REQUEST_TIMEOUT).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    if (found.isEmpty()) {
      // Left assigned, the consumer would log the missing topic ten times a second.
      consumer.unsubscribe();
      throw new UnknownTopicOrPartitionException("the topic does not exist; has Weir run yet?");
    }
    return found;
  }

  private void close() {
    if (consumer != null) {
      consumer.close();
    }
  }
}
