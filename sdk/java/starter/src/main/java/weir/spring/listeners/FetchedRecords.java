package weir.spring.listeners;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordDeserializationException;

/**
 * The records that a throttled consumer has fetched and Spring has not been given yet. Keeping them
 * saves fetching them again. Only the consumer's own thread may use this class.
 */
final class FetchedRecords {
  private final Consumer<Object, Object> consumer;

  /** No backlog here is empty. The partition that was served longest ago comes first. */
  private final Map<TopicPartition, Backlog> backlogs = new LinkedHashMap<>();

  /** The partitions that this class has paused, which it does only for the length of one poll. */
  private final Set<TopicPartition> pausedHere = new HashSet<>();

  private static final class Backlog {
    final Deque<ConsumerRecord<Object, Object>> records = new ArrayDeque<>();

    /** The offset to which the consumer's position was moved back, or -1 if it was not. */
    long rewoundTo = -1;

    /** Whether the record after these cannot be deserialized. */
    boolean endsAtFault;
  }

  FetchedRecords(Consumer<Object, Object> consumer) {
    this.consumer = consumer;
  }

  boolean isEmpty() {
    return backlogs.isEmpty();
  }

  /** Polls once. With {@code readAhead} records in all, only partitions that have none fetch. */
  void fetch(Duration timeout, int readAhead) {
    boolean isFull = count(Set.of()) >= readAhead;
    backlogs.forEach(
        (partition, backlog) -> {
          if (isFull || backlog.rewoundTo >= 0 || backlog.endsAtFault) {
            pausedHere.add(partition);
          }
        });
    pausedHere.removeAll(consumer.paused());
    try {
      if (!pausedHere.isEmpty()) {
        consumer.pause(pausedHere);
      }
      add(consumer.poll(timeout));
    } catch (RecordDeserializationException fault) {
      // An error handler may seek past the bad record, so it must not hear of it before those that
      // precede it are handled. The consumer throws again when the partition is next fetched.
      Backlog before = backlogs.get(fault.topicPartition());
      if (before == null) {
        throw fault;
      }
      before.endsAtFault = true;
    } finally {
      List<TopicPartition> resumed = List.copyOf(pausedHere);
      pausedHere.clear();
      if (!resumed.isEmpty()) {
        consumer.resume(resumed);
      }
    }
  }

  void add(ConsumerRecords<Object, Object> polled) {
    for (TopicPartition partition : polled.partitions()) {
      Backlog known = backlogs.get(partition);
      if (known == null || known.rewoundTo >= 0) {
        backlogs.put(partition, new Backlog());
      }
      backlogs.get(partition).records.addAll(polled.records(partition));
    }
    // A consumer's interceptor may have filtered out all of a partition's records.
    backlogs.values().removeIf(backlog -> backlog.records.isEmpty());
  }

  /** Returns the number of records whose partitions are not paused. */
  int available() {
    return count(consumer.paused());
  }

  /** Removes this many of the available records. The partitions take turns. */
  ConsumerRecords<Object, Object> take(int count) {
    Map<TopicPartition, List<ConsumerRecord<Object, Object>>> taken = new LinkedHashMap<>();
    Set<TopicPartition> paused = consumer.paused();
    int left = count;
    for (TopicPartition partition : List.copyOf(backlogs.keySet())) {
      if (left > 0 && !paused.contains(partition)) {
        taken.put(partition, take(partition, left));
        left -= taken.get(partition).size();
      }
    }
    return new ConsumerRecords<>(taken);
  }

  private List<ConsumerRecord<Object, Object>> take(TopicPartition partition, int atMost) {
    Backlog backlog = backlogs.remove(partition);
    List<ConsumerRecord<Object, Object>> taken = new ArrayList<>();
    while (taken.size() < atMost && !backlog.records.isEmpty()) {
      taken.add(backlog.records.remove());
    }
    if (!backlog.records.isEmpty()) {
      backlogs.put(partition, backlog);
    } else if (backlog.rewoundTo >= 0) {
      ConsumerRecord<Object, Object> last = taken.get(taken.size() - 1);
      consumer.seek(partition, new OffsetAndMetadata(last.offset() + 1, last.leaderEpoch(), ""));
    }
    return taken;
  }

  /** Returns the offset of the partition's first record here, or null if it has none. */
  Long firstOffset(TopicPartition partition) {
    Backlog backlog = backlogs.get(partition);
    return backlog == null ? null : backlog.records.element().offset();
  }

  /**
   * Moves the consumer's positions back to the first records here, before a commit of positions.
   * This is not done always, because Kafka logs each seek.
   */
  void rewindPositions() {
    backlogs.forEach(
        (partition, backlog) -> {
          ConsumerRecord<Object, Object> first = backlog.records.element();
          if (backlog.rewoundTo != first.offset()) {
            consumer.seek(
                partition, new OffsetAndMetadata(first.offset(), first.leaderEpoch(), ""));
            backlog.rewoundTo = first.offset();
          }
        });
  }

  /** Forgets the records of partitions that were revoked, or whose position was set. */
  void drop(Collection<?> partitions) {
    backlogs.keySet().removeAll(partitions);
    if (pausedHere.stream().anyMatch(partitions::contains)) {
      consumer.resume(pausedHere.stream().filter(partitions::contains).toList());
      pausedHere.removeAll(partitions);
    }
  }

  void dropUnassigned() {
    backlogs.keySet().retainAll(consumer.assignment());
  }

  /** Leaves partitions paused after the poll, if a rebalance listener pauses them during it. */
  void keepPaused(Collection<?> partitions) {
    pausedHere.removeAll(partitions);
  }

  private int count(Set<TopicPartition> except) {
    int count = 0;
    for (var entry : backlogs.entrySet()) {
      count += except.contains(entry.getKey()) ? 0 : entry.getValue().records.size();
    }
    return count;
  }
}
