package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads the service's control records from partition 0 of Weir's control topic. The latest one is
 * the control state: it says which queues are paused and how they are scaled.
 */
public final class ControlFollower {
  private static final Logger log = LoggerFactory.getLogger(ControlFollower.class);

  /** This is short because a transaction marker advances the position without ending the poll. */
  private static final Duration CATCH_UP_POLL_TIMEOUT = Duration.ofMillis(20);

  private final InstanceContext instanceContext;
  private final TopicPartition partition;
  private final byte[] key;
  private final Reader reader;
  private final Observer observer;

  /** The last control record that was read. It is kept if the topic is deleted. */
  private Control latest = Control.NONE;

  /** Whether the current reading of the topic has met a record with the service's key. */
  private boolean hasSeenKey;

  private boolean hasFoundBroker;

  /** Receives the follower's progress. All calls come from the follower's thread. */
  public interface Observer {
    /** Receives the latest control state, once no later record is left to read. */
    void onState(Control control);

    /** Is called when a broker answers that the topic does not exist. */
    void onMissing();

    /** Is called repeatedly while the topic exists and its end has not been reached. */
    void onReading();

    /** Is called when a read fails for any other cause. Another attempt follows. */
    void onFailure(RuntimeException fault, boolean brokerAnswered);
  }

  public ControlFollower(InstanceContext instanceContext, Observer observer) {
    this.instanceContext = instanceContext;
    this.observer = observer;
    partition = new TopicPartition(instanceContext.topic("control"), 0);
    key = instanceContext.service().getBytes(UTF_8);
    reader = new Reader(instanceContext, "control", Map.of("auto.offset.reset", "none"));
  }

  public Loop start() {
    return reader.start("read " + partition.topic(), this::run);
  }

  // The loop calls this again whenever it returns, until the loop is stopped.
  private void run(Loop loop) throws InterruptedException {
    boolean topicExists = false;
    try {
      if (!hasFoundBroker) {
        // The application's start waits for the first answer.
        instanceContext.reading().get().requireListening();
        hasFoundBroker = true;
      }
      reader.partitions(partition.topic());
      topicExists = true;
      catchUp();
      follow(loop);
    } catch (UnknownTopicOrPartitionException e) {
      // The topic counts as missing only if the first metadata request says so. If the exception
      // came from a later call, the next attempt repeats that request.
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
    final long end = reader.readableEnd(partition);
    var partitions = List.of(partition);
    reader.consumer().assign(partitions);
    reader.consumer().seekToBeginning(partitions);
    long start = reader.consumer().position(partition, Reader.REQUEST_TIMEOUT);
    hasSeenKey = false;
    // The search reads the topic's last offsets, and then further back while it may have missed the
    // service's record. Headers mark Weir's snapshots, which repeat every service's record, so it
    // need not go back beyond a whole snapshot.
    for (var search = Optional.of(new ControlSearch());
        search.isPresent();
        search = search.get().widen()) {
      reader.consumer().seek(partition, search.get().begin(start, end));
      readUpTo(end, search.get());
    }
    if (!hasSeenKey) {
      // Compaction may have removed both the service's record and its tombstone.
      latest = Control.NONE;
    }
    observer.onState(latest);
  }

  private void readUpTo(long end, ControlSearch search) {
    while (reader.consumer().position(partition, Reader.REQUEST_TIMEOUT) < end) {
      observer.onReading();
      var records = reader.consumer().poll(CATCH_UP_POLL_TIMEOUT);
      records.forEach(record -> search.noteHeaders(record.headers()));
      if (read(records)) {
        search.noteOwnRecord();
      }
      // This throws if the topic has been deleted, which a poll does not report.
      reader.partitions(partition.topic());
    }
  }

  private void follow(Loop loop) {
    boolean changed = false;
    while (loop.isRunning()) {
      // When several records arrive together, as after an outage, only the last is applied.
      var records = reader.consumer().poll(changed ? Duration.ZERO : Reader.IDLE_POLL_TIMEOUT);
      changed |= read(records);
      if (records.isEmpty() && changed) {
        changed = false;
        observer.onState(latest);
      } else if (records.isEmpty()) {
        // This throws if the topic has been deleted.
        reader.partitions(partition.topic());
      }
    }
  }

  /** Keeps this service's last control record, and returns whether there was one. */
  private boolean read(ConsumerRecords<byte[], byte[]> records) {
    boolean found = false;
    for (ConsumerRecord<byte[], byte[]> record : records) {
      if (Arrays.equals(record.key(), key)) {
        hasSeenKey = true;
        try {
          latest = Control.parse(record.value(), instanceContext.instance());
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
