package weir.spring.listeners;

import java.util.HashSet;
import java.util.Optional;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.QueueSpec.Kind;
import weir.spring.queues.Reconciler;

/**
 * Hands Spring's listener containers to the {@link Reconciler}, which pauses and scales them for
 * Weir, and finds them again.
 */
public final class Listeners {
  private static final Logger log = LoggerFactory.getLogger(Listeners.class);

  final Reconciler reconciler;
  private final Runnable onHeartbeatDue;
  private final Runnable onRegistrationDue;

  /** The ids of the listeners in {@code weir.exclude}, whose retry containers are left out too. */
  private final Set<String> excludedIds = new HashSet<>();

  /** Creates the set, whose callbacks ask for a heartbeat and for a new registration. */
  public Listeners(Reconciler reconciler, Runnable onHeartbeatDue, Runnable onRegistrationDue) {
    this.reconciler = reconciler;
    this.onHeartbeatDue = onHeartbeatDue;
    this.onRegistrationDue = onRegistrationDue;
  }

  /**
   * Takes control of a container that has not started. If it cannot, it logs a warning. A listener
   * must come before the containers of its retry topics.
   *
   * @param registryRuns whether its registry has started and not stopped; null if it has none
   */
  public void adopt(MessageListenerContainer container, BooleanSupplier registryRuns) {
    tryTo(container, () -> register(container, ContainerSpecs.of(container), registryRuns, null));
  }

  /** Takes control of the container of a Spring Cloud Stream binding that has not started. */
  void adoptBinding(
      MessageListenerContainer container, QueueSpec spec, BooleanSupplier bindingRuns) {
    tryTo(container, () -> register(container, spec, () -> true, bindingRuns));
  }

  private synchronized void tryTo(MessageListenerContainer container, Runnable register) {
    try {
      register.run();
    } catch (RuntimeException | LinkageError fault) {
      // A later Spring Kafka may have renamed what the starter reads.
      log.warn("Weir cannot steer the listener {}", container.getListenerId(), fault);
    }
  }

  @SuppressWarnings("unchecked")
  private void register(
      MessageListenerContainer container,
      QueueSpec spec,
      BooleanSupplier registryRuns,
      BooleanSupplier bindingRuns) {
    if (!(container instanceof ConcurrentMessageListenerContainer<?, ?> concurrent)) {
      log.warn(
          "Weir cannot steer the listener {}, which is a {}",
          container.getListenerId(),
          container.getClass().getName());
      return;
    }
    String mainId = container.getMainListenerId();
    if (mainId != null && excludedIds.contains(mainId)) {
      reconciler.exclude(spec.name());
    }
    if (registryRuns != null && reconciler.excludes(spec.name())) {
      excludedIds.add(container.getListenerId());
      return;
    }
    if (controls(container)) {
      return;
    }
    spec = inMainQueue(spec, mainId);
    BooleanSupplier mayStart =
        () -> !reconciler.isStopping() && (registryRuns == null || registryRuns.getAsBoolean());
    // The listeners of a queue share one throttle.
    Throttle throttle =
        find(spec.name(), null, null)
            .map(first -> first.throttles.throttle)
            .orElseGet(() -> new Throttle(System::nanoTime));
    throttle.subscriptions.add(spec);
    ManagedListener listener =
        new ManagedListener(
            spec,
            (ConcurrentMessageListenerContainer<Object, Object>) concurrent,
            mayStart,
            throttle,
            onHeartbeatDue,
            onRegistrationDue);
    if (reconciler.obeys()) {
      listener.enableImmediatePause();
      listener.shortenGroupHeartbeats();
    }
    if (registryRuns == null) {
      listener.startWithoutRegistry();
    }
    if (bindingRuns != null) {
      listener.belongToBinding(bindingRuns);
    }
    reconciler.add(listener, registryRuns == null);
  }

  /** Moves a container that {@code @RetryableTopic} has added into the queue of its listener. */
  private QueueSpec inMainQueue(QueueSpec spec, String mainId) {
    return all()
        .filter(main -> main.container.getListenerId().equals(mainId))
        .map(main -> spec.as(main.spec.name(), Kind.RETRY))
        .findFirst()
        .orElse(spec);
  }

  /** Releases a container that the application has unregistered. */
  public void forget(MessageListenerContainer container) {
    all().filter(known -> known.container == container).forEach(reconciler::remove);
  }

  boolean controls(MessageListenerContainer container) {
    return all().anyMatch(known -> known.container == container);
  }

  /** Returns the listener whose consumer runs on the calling thread. */
  public Optional<ManagedListener> current() {
    return all().filter(listener -> listener.handles.current() != null).findFirst();
  }

  /**
   * Finds the listener of a dead letter's record: by queue if it names one, else by topic and
   * group.
   */
  public Optional<ManagedListener> find(String queue, String topic, String group) {
    return all()
        .filter(one -> queue == null ? one.spec.reads(topic, group) : one.spec.name().equals(queue))
        .findFirst();
  }

  private Stream<ManagedListener> all() {
    return reconciler.all().stream()
        .filter(ManagedListener.class::isInstance)
        .map(ManagedListener.class::cast);
  }
}
