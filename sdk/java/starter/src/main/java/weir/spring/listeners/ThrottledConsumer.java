package weir.spring.listeners;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.errors.TimeoutException;
import weir.spring.wire.Deadline;

/**
 * A proxy of a Kafka consumer whose {@code poll} returns only as many records as the queue's token
 * bucket allows. It waits by polling, so the consumer stays in its group and can be woken.
 *
 * <p>To Spring the other records look as if they had not been fetched, so acknowledgments,
 * transactions and error handlers work as they do without a throttle.
 */
final class ThrottledConsumer implements InvocationHandler {
  /** A second's records are fetched ahead, up to this many, to cover the wait for a fetch. */
  private static final int MAX_READ_AHEAD = 10_000;

  private static final Duration METADATA_TIMEOUT = Duration.ofSeconds(2);
  private static final Duration METADATA_INTERVAL = Duration.ofSeconds(30);

  private final Consumer<Object, Object> consumer;
  // The handle counts the listener's calls and busy time. Its `child` is the consumer's container.
  private final ConsumerHandle handle;
  private final Throttle throttle;
  private final FetchedRecords fetched;
  private final boolean autoCommits;
  private final int maxPollRecords;

  /** The number of records that the last poll returned, until Spring is done with them. */
  private volatile int inHand;

  /** The handle's count of calls at the last poll. */
  private long callsBefore;

  /** The number of records that Spring will pass to the listener again without fetching them. */
  private int repeats;

  private Set<TopicPartition> countedFor = Set.of();
  private Deadline countAgain = Deadline.in(Duration.ZERO);
  private int subscribedPartitions;

  ThrottledConsumer(Consumer<Object, Object> consumer, ConsumerHandle handle, Throttle throttle) {
    this.consumer = consumer;
    this.handle = handle;
    this.throttle = throttle;
    fetched = new FetchedRecords(consumer);
    Map<String, Object> properties = ContainerInternals.consumerProperties(handle.child);
    autoCommits = handle.pollState.autoCommits();
    Object max = properties.getOrDefault("max.poll.records", 500);
    maxPollRecords = (Integer) ConfigDef.parseType("max.poll.records", max, ConfigDef.Type.INT);
  }

  Consumer<?, ?> proxy() {
    return (Consumer<?, ?>)
        Proxy.newProxyInstance(
            Consumer.class.getClassLoader(), new Class<?>[] {Consumer.class}, this);
  }

  @Override
  public Object invoke(Object proxy, Method method, Object[] args) throws Throwable {
    Object first = args == null ? null : args[0];
    switch (method.getName()) {
      case "poll" -> {
        return poll(first instanceof Long millis ? Duration.ofMillis(millis) : (Duration) first);
      }
      case "position" -> {
        Long offset = fetched.firstOffset((TopicPartition) first);
        if (offset != null) {
          return offset;
        }
      }
      case "equals" -> {
        return proxy == first;
      }
      case "commitSync", "commitAsync" -> {
        if (!(first instanceof Map)) {
          fetched.rewindPositions();
        }
      }
      case "unsubscribe", "close" -> protectFromAutoCommit();
      default -> {}
    }
    Object result;
    try {
      result = method.invoke(consumer, args);
    } catch (InvocationTargetException e) {
      throw e.getCause();
    }
    switch (method.getName()) {
      case "seek" -> fetched.drop(List.of(first));
      case "seekToBeginning", "seekToEnd" ->
          fetched.drop(
              first instanceof Collection<?> some && !some.isEmpty()
                  ? some
                  : consumer.assignment());
      case "pause" -> fetched.keepPaused((Collection<?>) first);
      case "assign", "unsubscribe" -> fetched.dropUnassigned();
      default -> {}
    }
    return result;
  }

  /** Returns whether Spring is working through records that a much higher rate let through. */
  boolean isBursting() {
    return throttle.isBurst(inHand);
  }

  /** Makes the next poll wait for the tokens of records that Spring is about to repeat. */
  void expectRepeats(int records) {
    repeats = records;
  }

  /** Refunds the records that Spring left for later, as it does those after a failed one. */
  void afterRecords() {
    repeats = 0;
    long unused = inHand - (handle.calls() - callsBefore);
    inHand = 0;
    if (unused > 0) {
      throttle.refund((int) unused);
    }
  }

  void onRevoked(Collection<TopicPartition> partitions) {
    fetched.drop(partitions);
  }

  private ConsumerRecords<Object, Object> poll(Duration timeout) {
    Deadline deadline = Deadline.in(timeout);
    if (throttle.rate() == null && fetched.isEmpty()) {
      ConsumerRecords<Object, Object> polled = consumer.poll(timeout);
      if (throttle.rate() == null) {
        return handOver(polled);
      }
      fetched.add(polled);
    }
    try {
      payForRepeats();
      return handOver(awaitRecords(deadline));
    } finally {
      throttle.stopWaiting(this);
    }
  }

  private ConsumerRecords<Object, Object> handOver(ConsumerRecords<Object, Object> records) {
    if (!records.isEmpty()) {
      callsBefore = handle.calls();
      inHand = records.count();
    }
    return records;
  }

  private ConsumerRecords<Object, Object> awaitRecords(Deadline deadline) {
    Duration wait = Duration.ZERO;
    do {
      fetch(wait.compareTo(deadline.left()) < 0 ? wait : deadline.left());
      int available = Math.min(fetched.available(), maxPollRecords);
      if (available == 0) {
        throttle.stopWaiting(this);
        wait = Throttle.MAX_WAIT;
      } else if (isInterrupted()) {
        break;
      } else {
        Throttle.Grant grant = throttle.take(this, available);
        if (grant.tokens() > 0) {
          return fetched.take(grant.tokens());
        }
        wait = grant.retryIn();
      }
    } while (!deadline.hasPassed());
    return ConsumerRecords.empty();
  }

  /**
   * Waits for the tokens of a repeat. Spring's error handler polls before each repeat of a failed
   * batch, and then checks for a pause or a stop.
   */
  private void payForRepeats() {
    boolean wasBusy = handle.isBusy();
    handle.endBusyPeriod();
    try {
      Duration wait = Duration.ZERO;
      while (repeats > 0 && !isInterrupted()) {
        fetch(wait);
        Throttle.Grant grant = throttle.take(this, repeats);
        repeats -= grant.tokens();
        wait = grant.retryIn();
      }
    } finally {
      if (wasBusy) {
        handle.beginBusyPeriod();
      }
    }
  }

  private boolean isInterrupted() {
    return handle.child.isPauseRequested() || !handle.child.isRunning();
  }

  private void fetch(Duration timeout) {
    protectFromAutoCommit();
    fetched.fetch(timeout, (int) Math.min(throttle.perSecond(), MAX_READ_AHEAD));
    Set<TopicPartition> assigned = consumer.assignment();
    if (throttle.rate() != null && (countAgain.hasPassed() || !assigned.equals(countedFor))) {
      countSubscribedPartitions(assigned);
    }
    throttle.assign(this, assigned, subscribedPartitions);
  }

  private void protectFromAutoCommit() {
    if (autoCommits) {
      fetched.rewindPositions();
    }
  }

  /** Counts the partitions of the queue's topics, since the control record may not list all. */
  private void countSubscribedPartitions(Set<TopicPartition> assigned) {
    Duration interval = METADATA_INTERVAL;
    try {
      subscribedPartitions =
          throttle.subscriptions.stream()
              .mapToInt(spec -> spec.countPartitions(consumer, METADATA_TIMEOUT))
              .sum();
    } catch (TimeoutException e) {
      interval = METADATA_TIMEOUT;
    }
    countedFor = assigned;
    countAgain = Deadline.in(interval);
  }
}
