package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.common.TopicPartition;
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
  private final Consumer<Control> obey;
  private final Runnable onFault;

  /** It outlives a lost topic. */
  private volatile Control latest = Control.NONE;

  /** It calls {@code obey} only with a state that no record in the log has overtaken. */
  public ControlFollower(Link link, Consumer<Control> obey, Runnable onFault) {
    this.link = link;
    this.obey = obey;
    this.onFault = onFault;
    partition = new TopicPartition(link.topic("control"), 0);
    key = link.service().getBytes(UTF_8);
    reader = new Reader(link, "control", Map.of("auto.offset.reset", "none"));
  }

  public Loop start() {
    return reader.start("read " + partition.topic(), this::run);
  }

  /** The last state that was readable, although an open transaction may hide a later one. */
  public Control latest() {
    return latest;
  }

  private void run(Loop loop) {
    try {
      catchUp(loop);
      follow(loop);
    } finally {
      onFault.run();
    }
  }

  private void catchUp(Loop loop) {
    if (!reader.partitions(partition.topic()).contains(partition)) {
      throw new UnknownTopicOrPartitionException("partition 0 is missing");
    }
    long end = end();
    reader.consumer().assign(List.of(partition));
    reader.consumer().seekToBeginning(List.of(partition));
    while (reader.consumer().position(partition, Reader.REQUEST_TIMEOUT) < end) {
      read(reader.consumer().poll(CATCH_UP_POLL));
      reader.partitions(partition.topic());
    }
    loop.succeeded();
    obey.accept(latest);
  }

  /**
   * The true end of the log. A reader of committed records is told only where the first open
   * transaction begins, and committed records may lie beyond that.
   */
  private long end() {
    Map<String, ?> uncommitted = Map.of("isolation.level", "read_uncommitted");
    try (var client = link.reading().get().reader(link.clientId("control-end"), uncommitted)) {
      return client.endOffsets(List.of(partition), Reader.REQUEST_TIMEOUT).get(partition);
    }
  }

  private void follow(Loop loop) {
    boolean changed = false;
    while (loop.isRunning()) {
      // Of the records that come together, as after an outage, only the last is obeyed.
      var records = reader.consumer().poll(changed ? Duration.ZERO : Reader.IDLE_POLL);
      changed |= read(records);
      if (records.isEmpty() && changed) {
        changed = false;
        obey.accept(latest);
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
