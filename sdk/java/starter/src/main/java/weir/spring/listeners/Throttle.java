package weir.spring.listeners;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongSupplier;
import org.apache.kafka.common.TopicPartition;
import weir.spring.queues.QueueSpec;
import weir.spring.wire.Rate;

/**
 * The token bucket that this instance's consumers of one queue share. A token lets one record
 * through. The bucket fills at the sum of the rates that Weir gives to their partitions.
 */
final class Throttle {
  /** The longest that a consumer waits before it looks at the rate and its partitions again. */
  static final Duration MAX_WAIT = Duration.ofMillis(100);

  private static final double CAPACITY_SECONDS = 0.3;

  /** A consumer waits for this much of the rate, since Spring commits after each poll. */
  private static final double SLICE_SECONDS = 0.1;

  /** What the queue's listeners and the containers of their retry topics read. */
  final Set<QueueSpec> subscriptions = ConcurrentHashMap.newKeySet();

  private final LongSupplier nanoTime;
  private final Map<Object, Member> members = new HashMap<>();
  private volatile Rate rate;
  private double perSecond;
  private double tokens;
  private long filledAt;
  private long turns;

  /** The tokens that a consumer got or, if it got none, when it should ask again. */
  record Grant(int tokens, Duration retryIn) {}

  private static final class Member {
    Set<TopicPartition> assigned = Set.of();
    int subscribed;

    /** The consumer that was served longest ago has the lowest turn, and goes first. */
    long turn;

    /** The tokens that the consumer is waiting for. */
    int wanted;
  }

  Throttle(LongSupplier nanoTime) {
    this.nanoTime = nanoTime;
  }

  /** Returns the queue's rate, or null if it is not throttled. */
  Rate rate() {
    return rate;
  }

  synchronized void setRate(Rate next) {
    fill();
    if (rate == null) {
      tokens = 0;
    }
    rate = next;
    addUpShares();
  }

  /** Notes a consumer's partitions, and how many partitions its topics have in all. */
  synchronized void assign(Object consumer, Set<TopicPartition> assigned, int subscribed) {
    Member member = members.computeIfAbsent(consumer, absent -> new Member());
    if (!member.assigned.equals(assigned) || member.subscribed != subscribed) {
      fill();
      member.assigned = assigned;
      member.subscribed = subscribed;
      addUpShares();
    }
  }

  synchronized void remove(Object consumer) {
    fill();
    members.remove(consumer);
    addUpShares();
  }

  /** Returns this instance's records a second. */
  synchronized double perSecond() {
    return perSecond;
  }

  /**
   * Takes tokens for up to this many records. If there are too few, the consumer has a claim on the
   * next ones until it gets them or calls {@link #stopWaiting}.
   */
  synchronized Grant take(Object consumer, int records) {
    if (rate == null) {
      return new Grant(records, Duration.ZERO);
    }
    if (perSecond == 0) {
      return new Grant(0, MAX_WAIT);
    }
    fill();
    Member member = members.computeIfAbsent(consumer, absent -> new Member());
    member.wanted = (int) Math.min(records, Math.max(1, perSecond * SLICE_SECONDS));
    double free = tokens;
    for (Member other : members.values()) {
      free -= other.turn < member.turn ? other.wanted : 0;
    }
    if (free < member.wanted) {
      double millis = Math.ceil((member.wanted - free) / perSecond * 1_000);
      return new Grant(0, Duration.ofMillis((long) Math.min(millis, MAX_WAIT.toMillis())));
    }
    int granted = (int) Math.min(records, free);
    tokens -= granted;
    member.wanted = 0;
    member.turn = ++turns;
    return new Grant(granted, Duration.ZERO);
  }

  synchronized void stopWaiting(Object consumer) {
    Member member = members.get(consumer);
    if (member != null) {
      member.wanted = 0;
    }
  }

  /** Takes back the tokens of records that did not reach the listener. */
  synchronized void refund(int records) {
    tokens += records;
  }

  /**
   * Returns whether this many records are far more than the bucket lets through at once. The margin
   * keeps a small change of the rate from counting.
   */
  synchronized boolean isBurst(int records) {
    return records > 2 * capacity();
  }

  private double capacity() {
    return Math.max(1, perSecond * CAPACITY_SECONDS);
  }

  private void fill() {
    long now = nanoTime.getAsLong();
    // The bucket keeps its fill while a rebalance leaves the instance without partitions.
    if (perSecond > 0) {
      tokens = Math.min(capacity(), tokens + (now - filledAt) / 1e9 * perSecond);
    }
    filledAt = now;
  }

  private void addUpShares() {
    perSecond = 0;
    if (rate != null) {
      for (Member member : members.values()) {
        for (TopicPartition partition : member.assigned) {
          perSecond += rate.of(partition, member.subscribed);
        }
      }
    }
  }
}
