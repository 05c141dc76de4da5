package weir.spring.listeners;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.util.PatternMatchUtils;
import weir.spring.wire.Control;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * Brings the listener containers in line with the control record, in which Weir says which of the
 * service's queues are paused or throttled, and how many consumers each instance runs. Listeners of
 * one name have the same group and topics, and form one queue.
 */
public final class Reconciler {
  private static final Logger log = LoggerFactory.getLogger(Reconciler.class);

  private final Map<String, List<ManagedListener>> queues = new LinkedHashMap<>();

  /**
   * The listeners that the starter created, such as the one that reads how dead letters ended. They
   * are in none of Spring's listener registries.
   */
  private final List<ManagedListener> starterListeners = new ArrayList<>();

  /** The number of retries of dead letters that are running in each queue's listener. */
  private final Map<String, Integer> retries = new HashMap<>();

  // False under weir.obey=never, when every queue runs as it is configured (Control.NONE).
  private final boolean obeys;
  private final String[] excluded;
  private final Runnable onHeartbeatDue;
  private final Runnable onQueuesChanged;

  /**
   * The control state (the latest control record), or null while it is unknown and the listeners
   * must not consume.
   */
  private Control control;

  /** The generation (sequence number) of the last control record that has taken full effect. */
  private Long generation;

  // True from open() until close(). A listener that is added meanwhile is controlled at once.
  private boolean open;
  private volatile boolean stopping;

  /** The state of the queues as of one instant, with the last generation in full effect. */
  public record Report(boolean waiting, boolean stopping, Long generation, List<Json> queues) {}

  /** Creates a reconciler, whose callbacks ask for a heartbeat and for a new registration. */
  public Reconciler(
      boolean obeys, List<String> excluded, Runnable onHeartbeatDue, Runnable onQueuesChanged) {
    this.obeys = obeys;
    this.excluded = excluded.stream().map(String::strip).toArray(String[]::new);
    this.onHeartbeatDue = onHeartbeatDue;
    this.onQueuesChanged = onQueuesChanged;
  }

  /**
   * Takes control of a container that has not started. If it cannot, it logs a warning.
   *
   * @param registryRuns whether its registry has started and not stopped; null if it has none
   */
  public synchronized void adopt(MessageListenerContainer container, BooleanSupplier registryRuns) {
    try {
      register(container, registryRuns);
    } catch (RuntimeException | LinkageError fault) {
      // A later Spring Kafka may have renamed what the starter reads.
      log.warn("Weir cannot steer the listener {}", container.getListenerId(), fault);
    }
  }

  @SuppressWarnings("unchecked")
  private void register(MessageListenerContainer container, BooleanSupplier registryRuns) {
    if (!(container instanceof ConcurrentMessageListenerContainer<?, ?> concurrent)) {
      log.warn(
          "Weir cannot steer the listener {}, which is a {}",
          container.getListenerId(),
          container.getClass().getName());
      return;
    }
    QueueSpec spec = QueueSpec.of(container);
    if (controls(container) || (registryRuns != null && excludes(spec.name()))) {
      return;
    }
    BooleanSupplier mayStart =
        () -> !stopping && (registryRuns == null || registryRuns.getAsBoolean());
    Throttle throttle =
        queues.containsKey(spec.name())
            ? queues.get(spec.name()).get(0).throttles.throttle
            : new Throttle(System::nanoTime);
    ManagedListener listener =
        new ManagedListener(
            spec,
            (ConcurrentMessageListenerContainer<Object, Object>) concurrent,
            mayStart,
            throttle,
            onHeartbeatDue,
            onQueuesChanged);
    if (obeys) {
      listener.enableImmediatePause();
      listener.shortenGroupHeartbeats();
    }
    if (registryRuns == null) {
      starterListeners.add(listener);
    }
    queues.computeIfAbsent(spec.name(), name -> new ArrayList<>()).add(listener);
    if (queues.size() > Limits.ITEMS) {
      log.warn("Weir takes {} queues, so {} is not reported to it", Limits.ITEMS, spec.name());
    }
    reconcile();
    if (open) {
      listener.open();
    }
    onQueuesChanged.run();
  }

  /** Releases a container that the application has unregistered. */
  public synchronized void forget(MessageListenerContainer container) {
    all().stream().filter(known -> known.container == container).forEach(ManagedListener::abandon);
    queues.values().forEach(queue -> queue.removeIf(known -> known.container == container));
    queues.values().removeIf(List::isEmpty);
    reconcile();
    onQueuesChanged.run();
  }

  /** Forgets the control state, at a start of the application context. */
  public synchronized void reset() {
    stopping = false;
    generation = null;
    control = obeys ? null : Control.NONE;
    reconcile();
  }

  /** Starts to control the containers. It is called just before Spring starts them. */
  public synchronized void open() {
    open = true;
    starterListeners.forEach(ManagedListener::startWithoutRegistry);
    // Spring must not start a container that is to have no consumers yet.
    all().forEach(ManagedListener::deferStart);
    all().forEach(ManagedListener::open);
  }

  /** Applies the service's latest control record. */
  public synchronized void obey(Control next) {
    if (control == null || !(control.equals(next) || next.onlyAdjustsRatesOf(control))) {
      log.info("Obeying {}", next);
    }
    control = next;
    reconcile();
    notifyAll();
    onHeartbeatDue.run();
  }

  /** Stops all consumers until {@link #obey} gives a state. */
  public synchronized void stopUntilStateIsKnown() {
    control = null;
    reconcile();
    onHeartbeatDue.run();
  }

  public synchronized boolean isWaiting() {
    return control == null;
  }

  /** Returns whether one of this instance's queues has a rate. */
  public synchronized boolean isThrottled() {
    return control != null && queues.keySet().stream().anyMatch(control.rates()::containsKey);
  }

  /** Returns whether there are listeners, and each can keep to a rate. */
  public boolean canThrottle() {
    List<ManagedListener> all = all();
    return !all.isEmpty() && all.stream().allMatch(listener -> listener.throttles.canObey());
  }

  /** Returns whether one of the application's listeners waits for the control state. */
  public synchronized boolean hasWaitingListeners() {
    return isWaiting() && all().size() > starterListeners.size();
  }

  /** Waits until there is a control state, or this time has passed. */
  public synchronized void awaitState(Duration atMost) throws InterruptedException {
    Deadline deadline = Deadline.in(atMost);
    while (isWaiting() && !deadline.hasPassed()) {
      TimeUnit.NANOSECONDS.timedWait(this, deadline.left().toNanos());
    }
  }

  /** Begins the shutdown, after which no consumer and no retry starts. */
  public void beginStop() {
    stopping = true;
    onHeartbeatDue.run();
  }

  /** Waits until every consumer has committed and left. */
  public void close(Deadline deadline) throws InterruptedException {
    List<ManagedListener> listeners;
    synchronized (this) {
      open = false;
      listeners = all();
    }
    listeners.forEach(ManagedListener::abandon);
    for (ManagedListener listener : listeners) {
      listener.close(deadline);
    }
    for (ManagedListener listener : listeners) {
      listener.awaitEmpty(deadline);
    }
  }

  /** Returns all listeners in the order in which they were adopted. */
  public synchronized List<ManagedListener> all() {
    return queues.values().stream().flatMap(List::stream).toList();
  }

  synchronized boolean controls(MessageListenerContainer container) {
    return all().stream().anyMatch(known -> known.container == container);
  }

  /** Returns whether {@code weir.exclude} matches this name. */
  boolean excludes(String name) {
    return PatternMatchUtils.simpleMatch(excluded, name);
  }

  /** Returns the Kafka client ids of the queues' running consumers. */
  List<String> clientIds() {
    return all().stream()
        .flatMap(listener -> listener.handles.all().stream())
        .flatMap(handle -> handle.child.metrics().keySet().stream())
        .toList();
  }

  /** Returns whether the starter created the listener, and not the application. */
  public synchronized boolean isStartersOwn(ManagedListener listener) {
    return starterListeners.contains(listener);
  }

  /** Returns the listener whose consumer runs on the calling thread. */
  public Optional<ManagedListener> current() {
    return all().stream().filter(listener -> listener.handles.current() != null).findFirst();
  }

  /**
   * Finds the listener of a dead letter's record: by queue if it names one, else by topic and
   * group.
   */
  public Optional<ManagedListener> find(String queue, String topic, String group) {
    return all().stream()
        .filter(one -> queue == null ? one.spec.reads(topic, group) : one.spec.name().equals(queue))
        .findFirst();
  }

  /**
   * Lets a retry start, or returns why it may not, as in "is paused". Weir sends no retry during a
   * pause, but one may already have been on its way.
   *
   * @param inListener true if it will run the queue's listener; then {@link #endRetry} must follow
   */
  public synchronized Optional<String> beginRetry(String queue, boolean inListener) {
    if (stopping) {
      return Optional.of("is stopping");
    }
    if (control == null) {
      return Optional.of("has not read the control state");
    }
    if (control.pauses(queue)) {
      return Optional.of("is paused");
    }
    if (inListener) {
      retries.merge(queue, 1, Integer::sum);
    }
    return Optional.empty();
  }

  /** Ends a retry in a queue's listener. */
  public synchronized void endRetry(String queue) {
    retries.computeIfPresent(queue, (name, count) -> count == 1 ? null : count - 1);
    if (control != null && control.pauses(queue)) {
      onHeartbeatDue.run();
    }
  }

  /** Returns the queues for the registration, which describes this instance to Weir. */
  public synchronized List<Json> registrations() {
    return queues.values().stream()
        .limit(Limits.ITEMS)
        .map(
            queue ->
                queue
                    .get(0)
                    .spec
                    .registration(queue.stream().mapToInt(ManagedListener::configuredCount).sum())
                    .put("replay", Redelivery.isPossible(queue.get(0)) ? null : Boolean.FALSE))
        .toList();
  }

  /** Returns the state of the queues for a heartbeat. */
  public synchronized Report report() {
    if (control != null
        && all().stream().allMatch(ManagedListener::isApplied)
        && retries.keySet().stream().noneMatch(control::pauses)) {
      generation = control.generation();
    }
    List<Json> reports = queues.values().stream().limit(Limits.ITEMS).map(this::reportOf).toList();
    return new Report(control == null, stopping, generation, reports);
  }

  private Json reportOf(List<ManagedListener> queue) {
    String name = queue.get(0).spec.name();
    List<ConsumerHandles> handles = queue.stream().map(listener -> listener.handles).toList();
    // The retry containers that @RetryableTopic added for the queue must be paused too.
    boolean paused =
        !retries.containsKey(name)
            && queue.stream().allMatch(ManagedListener::isPaused)
            && all().stream()
                .filter(other -> queue.stream().anyMatch(other::retriesFor))
                .allMatch(ManagedListener::isPaused);
    return new Json()
        .put("name", name)
        .put("paused", paused)
        .put(
            "consumers",
            Math.min(Limits.CONSUMERS, handles.stream().mapToInt(ConsumerHandles::count).sum()))
        .put("processed", handles.stream().mapToLong(ConsumerHandles::processed).sum())
        .put("failed", handles.stream().mapToLong(ConsumerHandles::failed).sum())
        .put("busyMs", handles.stream().mapToLong(ConsumerHandles::busyNanos).sum() / 1_000 / 1e3);
  }

  private void reconcile() {
    queues.forEach(
        (name, queue) -> {
          for (int i = 0; i < queue.size(); i++) {
            queue.get(i).setDesiredState(desiredState(queue.get(i), i, queue.size()));
          }
        });
  }

  /**
   * Returns what one listener should do. The listeners of a queue evenly split its share, which is
   * the number of consumers that this instance is to run.
   */
  private DesiredState desiredState(ManagedListener listener, int index, int listeners) {
    if (control == null) {
      return DesiredState.WAIT;
    }
    String queue = listener.spec.name();
    Integer share = control.share(queue);
    // Without a share, the container keeps its configured concurrency.
    Integer part = share == null ? null : (share + listeners - 1 - index) / listeners;
    // A listener with manually assigned partitions is not scalable, so 0 consumers means a pause.
    boolean paused =
        control.pauses(queue)
            || (!listener.scalable && control.scalesToZero(queue))
            || hasStoppedMainListener(listener);
    return new DesiredState(
        false, paused, part, control.scalesToZero(queue), control.rates().get(queue));
  }

  /**
   * Returns whether this is a retry container of a {@code @RetryableTopic} whose main queue is
   * paused or scaled to 0. Both call the same method, so they must stop together.
   */
  private boolean hasStoppedMainListener(ManagedListener listener) {
    return all().stream()
        .filter(listener::retriesFor)
        .map(main -> main.spec.name())
        .anyMatch(main -> control.pauses(main) || control.scalesToZero(main));
  }
}
