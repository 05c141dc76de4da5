package weir.spring.wire;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthorizationException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** Reads the topic on which Weir asks for retries, from where it ended when this client started. */
public final class CommandReader {
  private static final long MISSING_TOPIC_RETRY_MS = 1_000;

  private final String topic;
  private final boolean createdByWeir;
  private final Consumer<String> onForbidden;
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
   * @param customTopic the topic that the service's policy names, or null for the one of Weir's
   * @param onForbidden gets the cause while the broker forbids the topic, and null while it does
   *     not
   */
  public CommandReader(
      Link link,
      String customTopic,
      CountDownLatch announce,
      Taker taker,
      Consumer<String> onForbidden) {
    this.onForbidden = onForbidden;
    this.announce = announce;
    this.taker = taker;
    createdByWeir = customTopic == null;
    topic = createdByWeir ? link.retryTopic() : customTopic;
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
    try {
      read();
    } catch (AuthorizationException e) {
      onForbidden.accept("cannot read " + topic + ", so this instance takes no retries: " + e);
      announce.countDown();
      throw e;
    } catch (UnknownTopicOrPartitionException e) {
      // Whatever the topic holds when it appears is new.
      next.clear();
      hasEnds = true;
      onForbidden.accept(null);
      announce.countDown();
      if (!createdByWeir) {
        throw e;
      }
      // Weir creates the topic for the service's first retry, so this is no fault.
      Thread.sleep(MISSING_TOPIC_RETRY_MS);
    }
    loop.succeeded();
  }

  private void read() throws InterruptedException {
    assign(reader.partitions(topic));
    var records = reader.consumer().poll(Reader.IDLE_POLL);
    onForbidden.accept(null);
    for (ConsumerRecord<byte[], byte[]> record : records) {
      next.put(new TopicPartition(topic, record.partition()), record.offset() + 1);
      if (hasEnds || record.timestamp() >= started) {
        taker.take(record);
      }
    }
  }

  private void assign(List<TopicPartition> partitions) {
    var consumer = reader.consumer();
    if (announce.getCount() > 0) {
      // The instance must not say that it takes retries if it may not fetch them.
      reader.readableEnd(partitions.get(0));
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
