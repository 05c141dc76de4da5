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
 * Where what Weir wants meets what the listeners do. Listeners of one name, which have the same
 * group and topics, are one queue.
 */
public final class Board {
  private static final Logger log = LoggerFactory.getLogger(Board.class);

  private final Map<String, List<Listener>> queues = new LinkedHashMap<>();
  private final List<Listener> unowned = new ArrayList<>();

  /** By queue: Weir's retries that are in its listener now. */
  private final Map<String, Integer> retries = new HashMap<>();

  private final boolean obeys;
  private final String[] excluded;
  private final Runnable news;
  private final Runnable rosterChanged;

  /** Null while the listeners are held back for want of the control state. */
  private Control control;

  private Long generation;
  private boolean open;
  private volatile boolean stopping;

  /** The state of the queues as of one instant, with the last generation in full effect. */
  public record Report(boolean waiting, boolean stopping, Long generation, List<Json> queues) {}

  /**
   * It calls {@code news} when a heartbeat is due, and {@code rosterChanged} for a registration.
   */
  public Board(boolean obeys, List<String> excluded, Runnable news, Runnable rosterChanged) {
    this.obeys = obeys;
    this.excluded = excluded.stream().map(String::strip).toArray(String[]::new);
    this.news = news;
    this.rosterChanged = rosterChanged;
  }

  /**
   * Makes a container that has not started a queue, or leaves it alone with a warning.
   *
   * @param ownerRuns whether its registry has started and not stopped; null if it has none
   */
  public synchronized void adopt(MessageListenerContainer container, BooleanSupplier ownerRuns) {
    try {
      enrol(container, ownerRuns);
    } catch (RuntimeException | LinkageError fault) {
      // A later Spring Kafka may have renamed what the starter reads.
      log.warn("Weir cannot steer the listener {}", container.getListenerId(), fault);
    }
  }

  @SuppressWarnings("unchecked")
  private void enrol(MessageListenerContainer container, BooleanSupplier ownerRuns) {
    if (!(container instanceof ConcurrentMessageListenerContainer<?, ?> concurrent)) {
      log.warn(
          "Weir cannot steer the listener {}, which is a {}",
          container.getListenerId(),
          container.getClass().getName());
      return;
    }
    QueueSpec spec = QueueSpec.of(container);
    if (controls(container) || (ownerRuns != null && excludes(spec.name()))) {
      return;
    }
    BooleanSupplier mayStart = () -> !stopping && (ownerRuns == null || ownerRuns.getAsBoolean());
    Listener listener =
        new Listener(
            spec, (ConcurrentMessageListenerContainer<Object, Object>) concurrent, mayStart, news);
    if (obeys) {
      listener.makePrompt();
    }
    if (ownerRuns == null) {
      unowned.add(listener);
    }
    queues.computeIfAbsent(spec.name(), name -> new ArrayList<>()).add(listener);
    if (queues.size() > Limits.ITEMS) {
      log.warn("Weir takes {} queues, so {} is not reported to it", Limits.ITEMS, spec.name());
    }
    direct();
    if (open) {
      listener.open();
    }
    rosterChanged.run();
  }

  /** Lets go of a container that the application has unregistered. */
  public synchronized void forget(MessageListenerContainer container) {
    all().stream().filter(known -> known.container == container).forEach(Listener::abandon);
    queues.values().forEach(queue -> queue.removeIf(known -> known.container == container));
    queues.values().removeIf(List::isEmpty);
    direct();
    rosterChanged.run();
  }

  /** Forgets the control state, at a start of the application context. */
  public synchronized void reset() {
    stopping = false;
    generation = null;
    control = obeys ? null : Control.NONE;
    direct();
  }

  /** Begins to steer, just before Spring starts the containers. */
  public synchronized void open() {
    open = true;
    unowned.forEach(Listener::claimStart);
    all().forEach(Listener::deferStart);
    all().forEach(Listener::open);
  }

  /** Takes the service's current state. */
  public synchronized void obey(Control next) {
    if (control == null || !control.equals(next)) {
      log.info("Obeying {}", next);
    }
    control = next;
    direct();
    notifyAll();
    news.run();
  }

  /** Stops all consumers until {@link #obey} gives a state. */
  public synchronized void hold() {
    control = null;
    direct();
    news.run();
  }

  public synchronized boolean isWaiting() {
    return control == null;
  }

  /** Whether a listener of the application's own waits for the control state. */
  public synchronized boolean holdsListeners() {
    return isWaiting() && all().size() > unowned.size();
  }

  /** Waits until there is a control state, or this time has passed. */
  public synchronized void awaitState(Duration atMost) throws InterruptedException {
    Deadline deadline = Deadline.in(atMost);
    while (isWaiting() && !deadline.hasPassed()) {
      TimeUnit.NANOSECONDS.timedWait(this, deadline.left().toNanos());
    }
  }

  /** From now on it starts no consumer and admits no retry. */
  public void beginStop() {
    stopping = true;
    news.run();
  }

  /** Waits until every consumer has committed and left. */
  public void close(Deadline deadline) throws InterruptedException {
    List<Listener> listeners;
    synchronized (this) {
      open = false;
      listeners = all();
    }
    listeners.forEach(Listener::abandon);
    for (Listener listener : listeners) {
      listener.close(deadline);
    }
    for (Listener listener : listeners) {
      listener.awaitEmpty(deadline);
    }
  }

  /** In the order in which they were adopted. */
  public synchronized List<Listener> all() {
    return queues.values().stream().flatMap(List::stream).toList();
  }

  synchronized boolean controls(MessageListenerContainer container) {
    return all().stream().anyMatch(known -> known.container == container);
  }

  /** Whether {@code weir.exclude} has this name. */
  boolean excludes(String name) {
    return PatternMatchUtils.simpleMatch(excluded, name);
  }

  /** The Kafka client ids of the consumers that the queues run now. */
  List<String> clientIds() {
    return all().stream()
        .flatMap(listener -> listener.seats.all().stream())
        .flatMap(seat -> seat.child.metrics().keySet().stream())
        .toList();
  }

  /** Whether it is the starter's own, and not the application's. */
  public synchronized boolean isUnowned(Listener listener) {
    return unowned.contains(listener);
  }

  /** The listener whose consumer runs on the calling thread. */
  public Optional<Listener> current() {
    return all().stream().filter(listener -> listener.seats.current() != null).findFirst();
  }

  /**
   * The listener of a letter's record: by the queue if it names one, or else by topic and group.
   */
  public Optional<Listener> find(String queue, String topic, String group) {
    return all().stream()
        .filter(one -> queue == null ? one.spec.reads(topic, group) : one.spec.name().equals(queue))
        .findFirst();
  }

  /**
   * Lets a retry start, or says what this instance is instead. Weir sends none during a pause, but
   * one may have been on its way.
   *
   * @param inListener true if it will run the queue's listener; then {@link #dismiss} must follow
   */
  public synchronized Optional<String> admit(String queue, boolean inListener) {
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
  public synchronized void dismiss(String queue) {
    retries.computeIfPresent(queue, (name, count) -> count == 1 ? null : count - 1);
    if (control != null && control.pauses(queue)) {
      news.run();
    }
  }

  /** The queues as a registration lists them. */
  public synchronized List<Json> registrations() {
    return queues.values().stream()
        .limit(Limits.ITEMS)
        .map(
            queue ->
                queue.get(0).spec.registration(queue.stream().mapToInt(Listener::ownCount).sum()))
        .toList();
  }

  /** For a heartbeat. */
  public synchronized Report report() {
    if (control != null
        && all().stream().allMatch(Listener::isFulfilled)
        && retries.keySet().stream().noneMatch(control::pauses)) {
      generation = control.generation();
    }
    List<Json> reports = queues.values().stream().limit(Limits.ITEMS).map(this::reportOf).toList();
    return new Report(control == null, stopping, generation, reports);
  }

  private Json reportOf(List<Listener> queue) {
    String name = queue.get(0).spec.name();
    List<Seats> seats = queue.stream().map(listener -> listener.seats).toList();
    boolean paused =
        !retries.containsKey(name)
            && queue.stream().allMatch(Listener::isPaused)
            && all().stream()
                .filter(other -> queue.stream().anyMatch(other::retriesFor))
                .allMatch(Listener::isPaused);
    return new Json()
        .put("name", name)
        .put("paused", paused)
        .put("consumers", Math.min(Limits.CONSUMERS, seats.stream().mapToInt(Seats::count).sum()))
        .put("processed", seats.stream().mapToLong(Seats::processed).sum())
        .put("busyMs", seats.stream().mapToLong(Seats::busyNanos).sum() / 1_000 / 1e3);
  }

  private void direct() {
    queues.forEach(
        (name, queue) -> {
          for (int i = 0; i < queue.size(); i++) {
            queue.get(i).direct(order(queue.get(i), i, queue.size()));
          }
        });
  }

  /** The listeners of one queue split its share evenly. */
  private Order order(Listener listener, int index, int listeners) {
    if (control == null) {
      return Order.WAIT;
    }
    String queue = listener.spec.name();
    Integer share = control.share(queue);
    Integer part = share == null ? null : (share + listeners - 1 - index) / listeners;
    boolean paused =
        control.pauses(queue)
            || (!listener.scalable && control.scalesToZero(queue))
            || hasStoppedMainListener(listener);
    return new Order(false, paused, part);
  }

  /** The containers of a {@code @RetryableTopic} call the same method, so they stop with it. */
  private boolean hasStoppedMainListener(Listener listener) {
    return all().stream()
        .filter(listener::retriesFor)
        .map(main -> main.spec.name())
        .anyMatch(main -> control.pauses(main) || control.scalesToZero(main));
  }
}
