package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Follows the service's desired state on partition 0 of the control topic. */
public final class ControlFollower {
  private static final Logger log = LoggerFactory.getLogger(ControlFollower.class);

  /** A transaction marker moves the position without ending the wait. */
  private static final Duration CATCH_UP_POLL = Duration.ofMillis(20);

  private final Link link;
  private final TopicPartition partition;
  private final byte[] key;
  private final Reader reader;
  private final Observer observer;

  /** It outlives a lost topic. */
  private Control latest = Control.NONE;

  /** Hears how the reading goes. All calls come from the follower's one thread. */
  public interface Observer {
    /** Gives a state that no record in the log has overtaken. */
    void onState(Control control);

    /** Says that a broker has answered that the topic does not exist. */
    void onMissing();

    /** Says, again and again, that the topic exists and its end has not been reached. */
    void onReading();

    /** Says that an attempt has failed for any other cause. Another attempt follows. */
    void onFailure(RuntimeException fault, boolean brokerAnswered);
  }

  public ControlFollower(Link link, Observer observer) {
    this.link = link;
    this.observer = observer;
    partition = new TopicPartition(link.topic("control"), 0);
    key = link.service().getBytes(UTF_8);
    reader = new Reader(link, "control", Map.of("auto.offset.reset", "none"));
  }

  public Loop start() {
    return reader.start("read " + partition.topic(), this::run);
  }

  private void run(Loop loop) throws InterruptedException {
    boolean topicExists = false;
    try {
      reader.partitions(partition.topic());
      topicExists = true;
      catchUp();
      follow(loop);
    } catch (UnknownTopicOrPartitionException e) {
      // Only the answer to the metadata request proves this. Otherwise the next attempt asks again.
      if (!topicExists) {
        observer.onMissing();
      }
    } catch (RuntimeException fault) {
      if (loop.isRunning()) {
        log.debug("Cannot read {}", partition, fault);
        boolean refused = fault instanceof ApiException && !(fault instanceof TimeoutException);
        observer.onFailure(fault, topicExists || refused);
      }
    }
    Thread.sleep(Reader.RETRY_DELAY.toMillis());
  }

  private void catchUp() {
    long end = reader.readableEnd(partition);
    reader.consumer().assign(List.of(partition));
    reader.consumer().seekToBeginning(List.of(partition));
    while (reader.consumer().position(partition, Reader.REQUEST_TIMEOUT) < end) {
      observer.onReading();
      read(reader.consumer().poll(CATCH_UP_POLL));
      reader.partitions(partition.topic());
    }
    observer.onState(latest);
  }

  private void follow(Loop loop) {
    boolean changed = false;
    while (loop.isRunning()) {
      // Of the records that come together, as after an outage, only the last is obeyed.
      var records = reader.consumer().poll(changed ? Duration.ZERO : Reader.IDLE_POLL);
      changed |= read(records);
      if (records.isEmpty() && changed) {
        changed = false;
        observer.onState(latest);
      } else if (records.isEmpty()) {
        reader.partitions(partition.topic());
      }
    }
  }

  /** Whether a record gave this service a state. */
  private boolean read(ConsumerRecords<byte[], byte[]> records) {
    boolean found = false;
    for (ConsumerRecord<byte[], byte[]> record : records) {
      if (Arrays.equals(record.key(), key)) {
        try {
          latest = Control.parse(record.value(), link.instance());
          found = true;
        } catch (IllegalArgumentException e) {
          log.warn(
              "Skipped a garbled control record at offset {}: {}", record.offset(), e.getMessage());
        }
      }
    }
    return found;
  }
}
