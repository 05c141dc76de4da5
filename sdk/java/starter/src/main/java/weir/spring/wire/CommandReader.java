package weir.spring.wire;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthorizationException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** Reads the topic on which Weir asks for retries, from where it ended when this client started. */
public final class CommandReader {
  private static final int SHARED_PARTITION = 1;

  private final String topic;
  private final boolean shared;
  private final CountDownLatch announce;
  private final Taker taker;
  private final Reader reader;
  private final long started = System.currentTimeMillis();
  private final Map<TopicPartition, Long> next = new HashMap<>();

  /** Whether the ends were found in time. If not, a record's time must tell whether it is new. */
  private boolean hasEnds;

  /** It may wait, and then further commands wait in Kafka. */
  @FunctionalInterface
  public interface Taker {
    void take(ConsumerRecord<byte[], byte[]> record) throws InterruptedException;
  }

  /**
   * Opens {@code announce} once the instance may make itself known without missing a command.
   *
   * @param ownTopic the service's own control topic, or null for the shared one
   */
  public CommandReader(Link link, String ownTopic, CountDownLatch announce, Taker taker) {
    this.announce = announce;
    this.taker = taker;
    shared = ownTopic == null;
    topic = shared ? link.topic("control") : ownTopic;
    Map<String, ?> properties =
        Map.of(
            "auto.offset.reset",
            "earliest",
            "fetch.max.bytes",
            16 << 20,
            "metadata.max.age.ms",
            10_000);
    reader = new Reader(link, "retries", properties);
  }

  public Loop start() {
    return reader.start("read retries on " + topic, this::step);
  }

  private void step(Loop loop) throws InterruptedException {
    assign(partitions());
    loop.succeeded();
    for (ConsumerRecord<byte[], byte[]> record : reader.consumer().poll(Reader.IDLE_POLL)) {
      next.put(new TopicPartition(topic, record.partition()), record.offset() + 1);
      if (hasEnds || record.timestamp() >= started) {
        taker.take(record);
      }
    }
  }

  private List<TopicPartition> partitions() {
    try {
      List<TopicPartition> wanted =
          reader.partitions(topic).stream()
              .filter(one -> !shared || one.partition() == SHARED_PARTITION)
              .toList();
      if (wanted.isEmpty()) {
        throw new UnknownTopicOrPartitionException("partition 1 is missing");
      }
      return wanted;
    } catch (UnknownTopicOrPartitionException | AuthorizationException e) {
      // Neither may keep the instance from beating.
      announce.countDown();
      if (e instanceof UnknownTopicOrPartitionException) {
        next.clear();
      }
      throw e;
    }
  }

  private void assign(List<TopicPartition> partitions) {
    var consumer = reader.consumer();
    if (announce.getCount() > 0) {
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions, Reader.REQUEST_TIMEOUT);
      // Asking took time, in which the client may have lost patience.
      if (announce.getCount() > 0) {
        next.putAll(ends);
        hasEnds = true;
        announce.countDown();
      }
    }
    if (!consumer.assignment().equals(new HashSet<>(partitions))) {
      consumer.assign(partitions);
      partitions.stream()
          .filter(next::containsKey)
          .forEach(one -> consumer.seek(one, next.get(one)));
    }
  }
}
