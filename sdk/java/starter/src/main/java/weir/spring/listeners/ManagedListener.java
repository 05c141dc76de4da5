package weir.spring.listeners;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.adapter.AsyncRepliesAware;
import weir.spring.queues.DesiredState;
import weir.spring.queues.KeepAlive;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.Workload;
import weir.spring.wire.Connection;
import weir.spring.wire.Deadline;
import weir.spring.wire.Loop;
import weir.spring.wire.Signal;

/**
 * Pauses, throttles and scales one listener container as Weir demands. Each container gets a
 * control loop on a thread of its own, so that a slow one delays no other. The loop starts a
 * container only if Weir stopped it or kept it from starting.
 */
public final class ManagedListener implements Workload {
  private static final Logger log = LoggerFactory.getLogger(ManagedListener.class);

  /** How often the loop checks for changes that the application made to the container. */
  private static final Duration TICK_INTERVAL = Duration.ofMillis(250);

  final QueueSpec spec;
  final ConcurrentMessageListenerContainer<Object, Object> container;
  // Tracks the container's consumers, and is read without the container's lock.
  final ConsumerHandles handles = new ConsumerHandles();
  final ThrottleController throttles;

  private final Connection connection;
  private final Turn turn;
  private final BooleanSupplier registryRuns;
  private final Runnable onHeartbeatDue;
  private final Signal wake = new Signal();
  private final PauseController pauses;
  private final StaticMembers staticMembers;

  /** False if partitions are assigned manually: a restart would reread their initial offsets. */
  final boolean scalable;

  /** Whether records can still be in progress on other threads after the listener has returned. */
  private final boolean asynchronous;

  private volatile DesiredState desired = DesiredState.WAIT;
  private volatile Progress progress = new Progress(null, false);

  /** The concurrency that the application set, which applies while Weir does not scale. */
  private volatile int configuredCount;

  /** If the container's concurrency differs from this, the application has changed it. */
  private int lastSeenConcurrency;

  /** Keeps the JVM alive. It is non-null exactly while Weir keeps the container from running. */
  private volatile KeepAlive keepAlive;

  private boolean restoreAutoStartup;

  /**
   * Whether the container is marked as running although Weir has stopped its consumers. Spring
   * ignores a {@code stop()} of a stopped container, so the application's would go unnoticed.
   */
  private boolean isMarkedRunning;

  /** Whether the container is in no registry, so that the control loop has to start it. */
  private boolean startsItself;

  /** Whether the container's Spring Cloud Stream binding is started. It is null without one. */
  private volatile BooleanSupplier bindingRuns;

  /**
   * Whether Spring's listener registry has started. Before that, a stopped container may be about
   * to start.
   */
  private boolean registryHasStarted;

  private Loop loop;

  /** The desired state that is in full effect, if any, and whether all consumers have paused. */
  private record Progress(DesiredState applied, boolean fullyPaused) {}

  ManagedListener(
      QueueSpec spec,
      ConcurrentMessageListenerContainer<Object, Object> container,
      BooleanSupplier registryRuns,
      Throttle throttle,
      Runnable onHeartbeatDue,
      Runnable onRegistrationDue) {
    this.spec = spec;
    this.container = container;
    this.registryRuns = registryRuns;
    this.onHeartbeatDue = onHeartbeatDue;
    connection = new Connection(ContainerInternals.consumerProperties(container));
    ContainerProperties own = container.getContainerProperties();
    scalable = own.getTopicPartitions() == null;
    asynchronous =
        FutureWatcher.install(container, handles)
            || own.isAsyncAcks()
            || (own.getMessageListener() instanceof AsyncRepliesAware a && a.isAsyncReplies());
    configuredCount = container.getConcurrency();
    lastSeenConcurrency = configuredCount;
    pauses = new PauseController(container, handles, wake::raise);
    throttles = new ThrottleController(container, handles, spec, throttle, onRegistrationDue);
    staticMembers = new StaticMembers(connection, spec.group());
    turn = new Turn(container);
    ConsumerHooks.install(container, handles, pauses, throttles, staticMembers, turn, wake::raise);
  }

  @Override
  public QueueSpec spec() {
    return spec;
  }

  /** Returns the lock at which a retry waits until the listener is free. */
  public Turn turn() {
    return turn;
  }

  @Override
  public Connection connection() {
    return connection;
  }

  /**
   * Makes a pause or a stop take effect after the current record, and not after the whole poll.
   *
   * <p>That is unsafe in three cases. Auto-commit and fixTxOffsets would commit the skipped
   * records, and with asynchronous acknowledgments Spring would forget those in progress.
   */
  void enableImmediatePause() {
    Map<String, Object> properties = ContainerInternals.consumerProperties(container);
    ContainerProperties own = container.getContainerProperties();
    if (!Boolean.parseBoolean(String.valueOf(properties.get("enable.auto.commit")).strip())
        && !own.isFixTxOffsets()
        && !asynchronous) {
      own.setPauseImmediate(true);
      own.setStopImmediate(true);
    }
  }

  /**
   * Shortens rebalances, unless the application has set the interval or the broker sets it. Members
   * learn of one by their heartbeats, and Kafka's 3 s would leave a throttle far below its rate.
   */
  void shortenGroupHeartbeats() {
    Map<String, Object> properties = ContainerInternals.consumerProperties(container);
    Object usual = ConsumerConfig.configDef().defaultValues().get("group.protocol");
    String protocol = String.valueOf(properties.getOrDefault("group.protocol", usual)).strip();
    if (!properties.containsKey("heartbeat.interval.ms") && protocol.equalsIgnoreCase("classic")) {
      ContainerProperties own = container.getContainerProperties();
      // Other containers may share the original.
      Properties changed = (Properties) own.getKafkaConsumerProperties().clone();
      changed.setProperty("heartbeat.interval.ms", "500");
      own.setKafkaConsumerProperties(changed);
    }
  }

  /** Returns whether the application has stopped or paused the container, or never started it. */
  public boolean isStoppedByApplication() {
    return container.isRunning() ? container.isPauseRequested() : keepAlive == null;
  }

  @Override
  public void setDesiredState(DesiredState next) {
    if (!scalable && next.share() != null && !next.share().equals(desired.share())) {
      log.warn("Cannot scale the queue {}: its partitions are assigned by hand", spec.name());
    }
    throttles.throttle.setRate(next.rate());
    desired = next;
    wake.raise();
  }

  /** Makes the starter responsible for starting a container that is in no registry. */
  void startWithoutRegistry() {
    startsItself = true;
  }

  /**
   * Marks the container as that of a Spring Cloud Stream binding. Nothing can keep the binder from
   * starting it, so it starts with no consumers until the control loop has set their number.
   */
  void belongToBinding(BooleanSupplier runs) {
    bindingRuns = runs;
    startsItself = true;
    setCount(0);
  }

  boolean isOfBinding() {
    return bindingRuns != null;
  }

  /** Keeps Spring from starting a container that is to have no consumers yet. */
  private void deferStart() {
    if (count(desired) == 0 && container.isAutoStartup()) {
      container.setAutoStartup(false);
      restoreAutoStartup = true;
      markStoppedByWeir();
      isMarkedRunning = !startsItself && ContainerInternals.markRunning(container, true);
    }
  }

  /** Sets the container's pause and concurrency before it starts, and starts the control loop. */
  @Override
  public void open() {
    if (startsItself) {
      markStoppedByWeir();
    }
    deferStart();
    registryHasStarted = false;
    progress = new Progress(null, false);
    DesiredState first = desired;
    applyPause(first, false);
    setCount(count(first));
    // The loop repeats `step`, waits 2 s after an error, and runs the last argument when it ends.
    loop =
        Loop.start(
            "queue-" + spec.name(),
            "run the queue " + spec.name(),
            Duration.ofSeconds(2),
            this::step,
            () -> {
              unmarkRunning();
              clearStoppedByWeir();
            });
  }

  /** Ends the control loop, and begins to stop the container unless Spring already has. */
  @Override
  public void close(Deadline deadline) throws InterruptedException {
    if (loop != null) {
      loop.stop();
      loop.join(deadline);
    }
    container.stop(wake::raise);
  }

  /** Waits until the consumers have committed and left. */
  @Override
  public void awaitEmpty(Deadline deadline) throws InterruptedException {
    while (handles.count() > 0 && !deadline.hasPassed()) {
      wake.await(deadline.left());
    }
  }

  /** Ends the control loop, and leaves the container to the application. */
  @Override
  public void abandon() {
    if (loop != null) {
      loop.stop();
    }
  }

  @Override
  public boolean isApplied() {
    return desired.equals(progress.applied());
  }

  @Override
  public boolean isPaused() {
    return desired.paused() && pauses.isFullyPaused();
  }

  @Override
  public boolean isPausedByApplication() {
    // The starter itself pauses a partition while the error handler repeats a failed batch.
    return container.isPauseRequested()
        || handles.all().stream()
            .filter(handle -> handle.failedBatch == null)
            .anyMatch(handle -> !ContainerInternals.ownPausedPartitions(handle.child).isEmpty());
  }

  @Override
  public boolean isScalable() {
    return scalable;
  }

  @Override
  public boolean canThrottle() {
    return throttles.canObey();
  }

  @Override
  public boolean canReplay() {
    return Redelivery.isPossible(this);
  }

  @Override
  public Counts counts() {
    return new Counts(handles.count(), handles.processed(), handles.failed(), handles.busyNanos());
  }

  @Override
  public List<String> clientIds() {
    return handles.all().stream().flatMap(one -> one.child.metrics().keySet().stream()).toList();
  }

  @Override
  public int configuredCount() {
    return configuredCount;
  }

  private void step(Loop current) throws InterruptedException {
    DesiredState wanted = desired;
    if (container.getConcurrency() != lastSeenConcurrency) {
      configuredCount = container.getConcurrency();
      lastSeenConcurrency = configuredCount;
    }
    registryHasStarted |= registryRuns.getAsBoolean();
    // A consumer that closes before its futures complete has their records processed twice.
    boolean draining =
        asynchronous
            && container.isRunning()
            && !isHeld()
            && container.getContainers().size() != count(wanted);
    boolean pauseIsRight = applyPause(wanted, draining);
    boolean slowing = pauses.pauseWhile(throttles::needsPause);
    if (!scalable && wanted.scaledToZero() && startsAtCommits()) {
      // Such consumers are only paused, and Weir may move the group's offsets meanwhile.
      handles.all().forEach(handle -> handle.mustSeekToCommits = true);
    }
    boolean mayStop =
        !draining || pauseIsRight || (wanted.scaledToZero() && pauses.isPausedOrStuck());
    boolean countIsRight = mayStop && applyCount(count(wanted)) && registryHasStarted && !draining;
    boolean isApplied = pauseIsRight && countIsRight && !slowing;
    Progress now = new Progress(isApplied ? wanted : null, isPaused());
    if (!now.equals(progress)) {
      progress = now;
      onHeartbeatDue.run();
    }
    if (countIsRight) {
      // This logs the recovery, if an earlier step failed.
      current.succeeded();
    }
    wake.await(TICK_INTERVAL);
  }

  /** Returns whether the manually assigned partitions have a group, and no initial offsets. */
  private boolean startsAtCommits() {
    return spec.group() != null
        && Arrays.stream(container.getContainerProperties().getTopicPartitions())
            .allMatch(one -> one.getOffset() == null && one.getPosition() == null);
  }

  /** Returns how many consumers the container should have in this state. */
  private int count(DesiredState wanted) {
    // Nothing may consume while the client is still waiting to read Weir's control record.
    if (wanted.waiting()) {
      return 0;
    }
    return scalable && wanted.share() != null ? wanted.share() : configuredCount;
  }

  /**
   * Pauses or resumes, and returns whether that has taken effect. A container scaled to 0 is paused
   * too, in case the application starts it.
   */
  private boolean applyPause(DesiredState wanted, boolean draining) {
    if (wanted.paused() || draining || count(wanted) == 0) {
      pauses.pause();
      return pauses.isFullyPaused();
    }
    return pauses.resume();
  }

  /**
   * Sets the number of consumers, and returns whether that has taken effect. Spring reads the
   * concurrency only at a start, so all consumers restart.
   */
  private boolean applyCount(int count) throws InterruptedException {
    if (!isHeld()) {
      unmarkRunning();
      if (container.isRunning() && (count == 0 || container.getContainers().size() != count)) {
        if (!registryRuns.getAsBoolean()) {
          return false;
        }
        // A binding's container starts with no consumers, and getting its first is no scaling.
        if (!container.getContainers().isEmpty()) {
          log.info("The queue {} goes to {} consumers", spec.name(), count);
        }
        markStoppedByWeir();
        isMarkedRunning = ContainerInternals.stopConsumers(container, wake::raise);
        if (!isMarkedRunning) {
          // The application has just stopped the container, so it must stay stopped.
          clearStoppedByWeir();
        }
      }
    }
    if (isHeld() || !container.isRunning()) {
      setCount(count);
      updateMark();
      if (handles.count() > 0) {
        return false;
      }
      if (keepAlive != null || count == 0) {
        staticMembers.removeClosed();
      }
      if (keepAlive == null || count == 0) {
        return true;
      }
      if (!registryRuns.getAsBoolean()) {
        return false;
      }
      unmarkRunning();
      if (keepAlive == null) {
        return true;
      }
      ContainerInternals.startKeepingPausedPartitions(container);
    }
    clearStoppedByWeir();
    long running =
        container.getContainers().stream().filter(MessageListenerContainer::isRunning).count();
    return handles.count() == running;
  }

  /** Returns whether the container runs only by Weir's mark, with no consumer that is to stay. */
  private boolean isHeld() {
    return isMarkedRunning && container.isRunning() && !container.isChildRunning();
  }

  /** Marks a container that Weir has stopped as running, whenever that does no harm. */
  private void updateMark() {
    if (isOfBinding() && !bindingRuns.getAsBoolean()) {
      clearStoppedByWeir();
    }
    // Spring's error handlers go on with their backoffs for as long as the container runs.
    if (keepAlive == null || handles.all().stream().anyMatch(handle -> handle.isInErrorHandler)) {
      unmarkRunning();
    } else if (!isMarkedRunning && registryRuns.getAsBoolean()) {
      isMarkedRunning = ContainerInternals.markRunning(container, true);
    }
  }

  private void unmarkRunning() {
    if (isMarkedRunning && !ContainerInternals.markRunning(container, false)) {
      // The application has stopped the container, and may have started it again.
      clearStoppedByWeir();
    }
    isMarkedRunning = false;
  }

  private void setCount(int count) {
    if (count > 0) {
      container.setConcurrency(count);
      lastSeenConcurrency = count;
    } else if (isOfBinding()) {
      ContainerInternals.setNoConcurrency(container);
      lastSeenConcurrency = 0;
    }
  }

  private void markStoppedByWeir() {
    if (keepAlive == null) {
      keepAlive = new KeepAlive();
    }
  }

  private void clearStoppedByWeir() {
    if (keepAlive != null) {
      keepAlive.release();
      keepAlive = null;
    }
    if (restoreAutoStartup) {
      container.setAutoStartup(true);
      restoreAutoStartup = false;
    }
  }
}
