package weir.spring.listeners;

import java.time.Duration;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.adapter.AsyncRepliesAware;
import weir.spring.wire.Connection;
import weir.spring.wire.Deadline;
import weir.spring.wire.Loop;
import weir.spring.wire.Signal;

/**
 * Brings one container to what it is ordered to do, on a thread of its own, so that a slow one
 * holds up no other. It starts only a container that it has itself stopped or kept from starting.
 */
public final class Listener {
  private static final Logger log = LoggerFactory.getLogger(Listener.class);

  /** How soon it notices what the application does to the container. */
  private static final Duration TICK = Duration.ofMillis(250);

  final QueueSpec spec;
  final ConcurrentMessageListenerContainer<Object, Object> container;
  final Seats seats = new Seats();

  private final Connection connection;
  private final BooleanSupplier ownerRuns;
  private final Runnable news;
  private final Signal wake = new Signal();
  private final Gate gate;

  /** Partitions that are assigned by hand would be read from their initial offsets again. */
  final boolean scalable;

  /** Whether its records can still be at work on other threads after its method has returned. */
  private final boolean asynchronous;

  private volatile Order order = Order.WAIT;
  private volatile Progress progress = new Progress(null, false);
  private volatile int ownCount;
  private int countAsLastSeen;

  /** Not null while the container would run but for Weir. */
  private volatile KeepAlive withheld;

  private boolean restoreAutoStartup;

  /** Until then, a container that is not running may be about to. */
  private boolean ownerHasStarted;

  private Loop loop;

  /** The order that is in full effect, if any, and whether the consumers rest in a pause. */
  private record Progress(Order fulfilled, boolean atRest) {}

  Listener(
      QueueSpec spec,
      ConcurrentMessageListenerContainer<Object, Object> container,
      BooleanSupplier ownerRuns,
      Runnable news) {
    this.spec = spec;
    this.container = container;
    this.ownerRuns = ownerRuns;
    this.news = news;
    connection = new Connection(Internals.consumerProperties(container));
    ContainerProperties own = container.getContainerProperties();
    scalable = own.getTopicPartitions() == null;
    asynchronous =
        own.isAsyncAcks()
            || (own.getMessageListener() instanceof AsyncRepliesAware a && a.isAsyncReplies());
    ownCount = container.getConcurrency();
    countAsLastSeen = ownCount;
    gate = new Gate(container, seats, wake::raise);
    Hooks.install(container, seats, gate, wake::raise);
  }

  public QueueSpec spec() {
    return spec;
  }

  public Connection connection() {
    return connection;
  }

  /**
   * Has a pause or a stop take hold after the record in hand, and not after all those of its poll.
   * Auto-commit and fixTxOffsets would commit the ones that were left, and with asynchronous
   * acknowledgments Spring would forget the ones under way.
   */
  void makePrompt() {
    Map<String, Object> properties = Internals.consumerProperties(container);
    ContainerProperties own = container.getContainerProperties();
    if (!Boolean.parseBoolean(String.valueOf(properties.get("enable.auto.commit")).strip())
        && !own.isFixTxOffsets()
        && !asynchronous) {
      own.setPauseImmediate(true);
      own.setStopImmediate(true);
    }
  }

  /** Whether the application itself has stopped or paused it, or never started it. */
  public boolean isHeldByApplication() {
    return container.isRunning() ? gate.isPausedByOthers() : withheld == null;
  }

  void direct(Order next) {
    if (!scalable && next.share() != null && !next.share().equals(order.share())) {
      log.warn("Cannot scale the queue {}: its partitions are assigned by hand", spec.name());
    }
    order = next;
    wake.raise();
  }

  /** Has it started by Weir alone, for a container that is in no registry. */
  void claimStart() {
    withhold();
  }

  /** Keeps Spring from starting a container that is to have no consumers yet. */
  void deferStart() {
    if (count(order) == 0 && container.isAutoStartup()) {
      container.setAutoStartup(false);
      restoreAutoStartup = true;
      withhold();
    }
  }

  /** Gives the container its pause and its count before anybody starts it, and begins to steer. */
  void open() {
    ownerHasStarted = false;
    progress = new Progress(null, false);
    Order first = order;
    steerPause(first, false);
    setCount(count(first));
    loop =
        Loop.start(
            "queue-" + spec.name(),
            "run the queue " + spec.name(),
            Duration.ofSeconds(2),
            this::step,
            this::letGo);
  }

  /** Ends its thread, and begins to stop the container unless Spring has. */
  void close(Deadline deadline) throws InterruptedException {
    if (loop != null) {
      loop.stop();
      loop.join(deadline);
    }
    container.stop(wake::raise);
  }

  /** Waits until the consumers have committed and left. */
  void awaitEmpty(Deadline deadline) throws InterruptedException {
    while (seats.count() > 0 && !deadline.hasPassed()) {
      wake.await(deadline.left());
    }
  }

  /** Ends its thread, and leaves the container to the application. */
  void abandon() {
    if (loop != null) {
      loop.stop();
    }
  }

  boolean isFulfilled() {
    return order.equals(progress.fulfilled());
  }

  boolean isPaused() {
    return order.paused() && gate.isAtRest();
  }

  /** Whether this container consumes a retry topic or the DLT of that {@code @RetryableTopic}. */
  boolean retriesFor(Listener main) {
    return this != main && main.container.getListenerId().equals(container.getMainListenerId());
  }

  int ownCount() {
    return ownCount;
  }

  private void step(Loop current) throws InterruptedException {
    Order wanted = order;
    if (container.getConcurrency() != countAsLastSeen) {
      ownCount = container.getConcurrency();
      countAsLastSeen = ownCount;
    }
    ownerHasStarted |= ownerRuns.getAsBoolean();
    // A consumer that closes before its futures are complete leaves their records to be done twice.
    boolean draining =
        asynchronous && container.isRunning() && container.getContainers().size() != count(wanted);
    boolean pauseIsRight = steerPause(wanted, draining);
    boolean countIsRight =
        (!draining || pauseIsRight) && steerCount(count(wanted)) && ownerHasStarted && !draining;
    Progress now = new Progress(pauseIsRight && countIsRight ? wanted : null, isPaused());
    if (!now.equals(progress)) {
      progress = now;
      news.run();
    }
    if (countIsRight) {
      current.succeeded();
    }
    wake.await(TICK);
  }

  private int count(Order wanted) {
    if (wanted.waiting()) {
      return 0;
    }
    return scalable && wanted.share() != null ? wanted.share() : ownCount;
  }

  /** A container that is to have no consumers is paused too, in case the application starts it. */
  private boolean steerPause(Order wanted, boolean draining) {
    if (wanted.paused() || draining || count(wanted) == 0) {
      gate.hold();
      return gate.isAtRest();
    }
    return gate.release();
  }

  /** Spring reads the concurrency only at a start, so any change restarts all the consumers. */
  private boolean steerCount(int count) {
    // The application may stop it while its consumers are counted, and then it must stay stopped.
    if (container.isRunning()
        && container.getContainers().size() != count
        && container.isRunning()) {
      if (!ownerRuns.getAsBoolean()) {
        return false;
      }
      log.info("The queue {} goes to {} consumers", spec.name(), count);
      withhold();
      container.stop(wake::raise);
    }
    if (!container.isRunning()) {
      setCount(count);
      if (seats.count() > 0 || withheld == null || count == 0) {
        return seats.count() == 0;
      }
      if (!ownerRuns.getAsBoolean()) {
        return false;
      }
      container.start();
    }
    letGo();
    long running =
        container.getContainers().stream().filter(MessageListenerContainer::isRunning).count();
    return seats.count() == running;
  }

  private void setCount(int count) {
    if (count > 0) {
      container.setConcurrency(count);
      countAsLastSeen = count;
    }
  }

  private void withhold() {
    if (withheld == null) {
      withheld = new KeepAlive();
    }
  }

  private void letGo() {
    if (withheld != null) {
      withheld.release();
      withheld = null;
    }
    if (restoreAutoStartup) {
      container.setAutoStartup(true);
      restoreAutoStartup = false;
    }
  }
}
