package weir.spring.queues;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.queues.QueueSpec.Kind;
import weir.spring.queues.Workload.Counts;
import weir.spring.wire.Control;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;
import weir.spring.wire.Rate;

/**
 * Brings the listener containers and other workloads in line with the control record, in which Weir
 * says which of the service's queues are paused or throttled, and how many consumers each instance
 * runs. Workloads of one name form one queue. They have the same group and topics, apart from those
 * that read its retry topics, which come after the first.
 */
public final class Reconciler {
  private static final Logger log = LoggerFactory.getLogger(Reconciler.class);

  private final Map<String, List<Workload>> queues = new LinkedHashMap<>();

  /**
   * The listeners that the starter created, such as the one that reads how dead letters ended. They
   * are in none of Spring's listener registries.
   */
  private final List<Workload> starterListeners = new ArrayList<>();

  /** The number of retries of dead letters that are running in each queue's listener. */
  private final Map<String, Integer> retries = new HashMap<>();

  // False under weir.obey=never, when every queue runs as it is configured (Control.NONE).
  private final boolean obeys;
  private final List<Pattern> excluded = new CopyOnWriteArrayList<>();
  private final Runnable onHeartbeatDue;
  private final Runnable onQueuesChanged;

  /**
   * The control state (the latest control record), or null while it is unknown and the listeners
   * must not consume.
   */
  private Control control;

  /** The generation (sequence number) of the last control record that has taken full effect. */
  private Long generation;

  /** Whether a broker has said that Weir's control topic does not exist. */
  private boolean isWeirMissing;

  private final List<Consumer<String>> queueWatchers = new ArrayList<>();

  // True from open() until close(). A listener that is added meanwhile is controlled at once.
  private boolean open;
  private volatile boolean stopping;

  /** The state of the queues as of one instant, with the last generation in full effect. */
  public record Report(boolean waiting, boolean stopping, Long generation, List<Json> queues) {}

  /** Creates a reconciler, whose callbacks ask for a heartbeat and for a new registration. */
  public Reconciler(
      boolean obeys, List<String> excluded, Runnable onHeartbeatDue, Runnable onQueuesChanged) {
    this.obeys = obeys;
    excluded.forEach(this::exclude);
    this.onHeartbeatDue = onHeartbeatDue;
    this.onQueuesChanged = onQueuesChanged;
  }

  /**
   * Takes control of a workload that has not started.
   *
   * @param startersOwn whether the starter created it, and not the application
   */
  public synchronized void add(Workload workload, boolean startersOwn) {
    String name = workload.spec().name();
    if (startersOwn) {
      starterListeners.add(workload);
    }
    queues.computeIfAbsent(name, absent -> new ArrayList<>()).add(workload);
    if (queues.size() > Limits.ITEMS) {
      log.warn("Weir takes {} queues, so {} is not reported to it", Limits.ITEMS, name);
    }
    reconcile();
    if (open) {
      workload.open();
    }
    queueWatchers.forEach(watcher -> watcher.accept(name));
    onQueuesChanged.run();
  }

  /** Gives the watcher the name of each queue, also of those that come later, at least once. */
  public synchronized void watchQueues(Consumer<String> watcher) {
    queueWatchers.add(watcher);
    queues.keySet().forEach(watcher);
  }

  /** Releases a workload that the application has discarded. */
  public synchronized void remove(Workload workload) {
    workload.abandon();
    queues.values().forEach(queue -> queue.remove(workload));
    queues.values().removeIf(List::isEmpty);
    reconcile();
    onQueuesChanged.run();
  }

  /** Returns false under {@code weir.obey=never}. */
  public boolean obeys() {
    return obeys;
  }

  public boolean isStopping() {
    return stopping;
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
    all().forEach(Workload::open);
  }

  /** Applies the service's latest control record. */
  public synchronized void obey(Control next) {
    if (control == null || !(control.equals(next) || next.onlyAdjustsRatesOf(control))) {
      log.info("Obeying {}", next);
    }
    apply(next, false);
  }

  /** Runs the application's consumers as they are configured, until {@link #obey} gives a state. */
  public synchronized void runWithoutWeir() {
    apply(Control.NONE, true);
  }

  private void apply(Control next, boolean isWeirMissing) {
    this.isWeirMissing = isWeirMissing;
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

  /** Returns the queue's most records a second over all instances, or null if it has no limit. */
  public synchronized Double rate(String queue) {
    Rate rate = control == null ? null : control.rates().get(queue);
    return rate == null ? null : rate.total();
  }

  /** Returns whether any queue can keep to a rate. */
  public synchronized boolean canThrottle() {
    return queues.values().stream().anyMatch(Reconciler::canThrottle);
  }

  private static boolean canThrottle(List<Workload> queue) {
    return queue.stream().allMatch(Workload::canThrottle);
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
    List<Workload> listeners;
    synchronized (this) {
      open = false;
      listeners = all();
    }
    listeners.forEach(Workload::abandon);
    for (Workload listener : listeners) {
      listener.close(deadline);
    }
    for (Workload listener : listeners) {
      listener.awaitEmpty(deadline);
    }
  }

  /** Returns all listeners in the order in which they were adopted. */
  public synchronized List<Workload> all() {
    return queues.values().stream().flatMap(List::stream).toList();
  }

  /** Adds to {@code weir.exclude}. A {@code *} stands for any text. */
  public void exclude(String glob) {
    excluded.add(Pattern.compile(Pattern.quote(glob.strip()).replace("*", "\\E.*\\Q")));
  }

  /** Returns whether {@code weir.exclude} matches this name. */
  public boolean excludes(String name) {
    return excluded.stream().anyMatch(pattern -> pattern.matcher(name).matches());
  }

  /** Returns the Kafka client ids of the queues' running consumers. */
  public List<String> clientIds() {
    return all().stream().flatMap(workload -> workload.clientIds().stream()).toList();
  }

  /** Returns whether the starter created the listener, and not the application. */
  public synchronized boolean isStartersOwn(Workload listener) {
    return starterListeners.contains(listener);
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
    return queues.values().stream().limit(Limits.ITEMS).map(Reconciler::registration).toList();
  }

  private static Json registration(List<Workload> queue) {
    List<QueueSpec> retries =
        queue.stream().filter(Reconciler::isRetry).map(Workload::spec).distinct().toList();
    return queue
        .get(0)
        .spec()
        .registration(mains(queue).stream().mapToInt(Workload::configuredCount).sum(), retries)
        .put("throttle", canThrottle(queue) ? null : Boolean.FALSE)
        .put("replay", queue.get(0).canReplay() ? null : Boolean.FALSE);
  }

  /** Returns the state of the queues for a heartbeat. */
  public synchronized Report report() {
    if (control != null
        && all().stream().allMatch(Workload::isApplied)
        && retries.keySet().stream().noneMatch(control::pauses)) {
      generation = control.generation();
    }
    List<Json> reports = queues.values().stream().limit(Limits.ITEMS).map(this::entryOf).toList();
    return new Report(control == null, stopping, generation, reports);
  }

  /** Returns one queue's entry in a heartbeat. */
  public synchronized Optional<Json> reportOf(String queue) {
    return Optional.ofNullable(queues.get(queue)).map(this::entryOf);
  }

  private Json entryOf(List<Workload> queue) {
    String name = queue.get(0).spec().name();
    Counts counts = total(queue);
    // The consumers of retry topics are no part of a share. At a share of 0 they count all the
    // same, since a report of no consumers says that the queue's work has ended.
    boolean isStopped = control != null && Integer.valueOf(0).equals(control.share(name));
    int consumers = (isStopped ? counts : total(mains(queue))).consumers();
    // Spring pauses the partitions of retry topics for each backoff.
    boolean hasOwnPause = mains(queue).stream().anyMatch(Workload::isPausedByApplication);
    return new Json()
        .put("name", name)
        .put("paused", !retries.containsKey(name) && queue.stream().allMatch(Workload::isPaused))
        .put("pausedByApplication", hasOwnPause ? Boolean.TRUE : null)
        .put("consumers", Math.min(Limits.CONSUMERS, consumers))
        .put("processed", counts.processed())
        .put("failed", counts.failed())
        .put("busyMs", counts.busyNanos() / 1_000 / 1e3);
  }

  private static Counts total(List<Workload> workloads) {
    return workloads.stream().map(Workload::counts).reduce(Counts.NONE, Counts::plus);
  }

  private static boolean isRetry(Workload workload) {
    return workload.spec().kind() == Kind.RETRY;
  }

  private static List<Workload> mains(List<Workload> queue) {
    return queue.stream().filter(workload -> !isRetry(workload)).toList();
  }

  private void reconcile() {
    for (List<Workload> queue : queues.values()) {
      queue.forEach(workload -> workload.setDesiredState(desiredState(workload, queue)));
    }
  }

  private DesiredState desiredState(Workload workload, List<Workload> queue) {
    // The starter's own listeners read Weir's topics.
    if (control == null || (isWeirMissing && starterListeners.contains(workload))) {
      return DesiredState.WAIT;
    }
    String name = workload.spec().name();
    boolean mayScale = queue.stream().noneMatch(one -> one.spec().kind() == Kind.PER_INSTANCE);
    boolean scaledToZero = mayScale && control.scalesToZero(name);
    // A listener with manually assigned partitions is not scalable, so 0 consumers means a pause.
    boolean paused = control.pauses(name) || (scaledToZero && !workload.isScalable());
    Integer part = mayScale ? part(control.share(name), workload, mains(queue)) : null;
    return new DesiredState(false, paused, part, scaledToZero, control.rates().get(name));
  }

  /**
   * Returns a workload's part of its queue's share, which is the number of consumers that this
   * instance is to run. Null stands for the configured number, which the consumers of retry topics
   * keep unless the share is 0.
   */
  private static Integer part(Integer share, Workload workload, List<Workload> mains) {
    if (share == null || share == 0) {
      return share;
    }
    if (isRetry(workload)) {
      return null;
    }
    return (share + mains.size() - 1 - mains.indexOf(workload)) / mains.size();
  }
}
