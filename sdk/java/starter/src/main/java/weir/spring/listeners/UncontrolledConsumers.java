package weir.spring.listeners;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.management.ObjectName;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.event.ConsumerStartingEvent;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.queues.KafkaClients;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.Reconciler;
import weir.spring.queues.Uncontrolled;
import weir.spring.wire.Json;

/**
 * Finds the consumers in this process that the starter can neither pause nor scale. Weir must know
 * of them, or it would report a pause as applied while they consume.
 *
 * <p>A listener container is known from its events, which give its name and group. Kafka Streams
 * and all other consumers are known from their {@linkplain KafkaClients metrics}.
 */
public final class UncontrolledConsumers {
  private static final Logger log = LoggerFactory.getLogger(UncontrolledConsumers.class);
  private static final String BINDER_PACKAGE = "org.springframework.cloud.stream.";

  // The reconciler pauses and scales the listeners that the starter does control.
  private final Reconciler reconciler;
  private final Listeners listeners;

  /** The key is the container of a single consumer, which is a concurrent container's child. */
  private final Map<MessageListenerContainer, Uncontrolled> containers = new ConcurrentHashMap<>();

  public UncontrolledConsumers(Reconciler reconciler, Listeners listeners) {
    this.listeners = listeners;
    this.reconciler = reconciler;
  }

  /** Notes a consumer of any container in the application context or in one of its children. */
  public void onStarting(ConsumerStartingEvent event) {
    if (event.getSource() instanceof MessageListenerContainer child
        && event.getContainer(Object.class) instanceof MessageListenerContainer parent
        && !listeners.controls(parent)) {
      try {
        containers.put(child, describe(parent));
      } catch (RuntimeException e) {
        // This is the consumer's thread, which an exception would end. Its metrics still show it.
        log.debug("Cannot describe the container {}", parent, e);
      }
    }
  }

  /** Forgets a consumer that has closed. */
  public void onStopped(Object source) {
    if (source instanceof MessageListenerContainer child && !child.isRunning()) {
      containers.remove(child);
    }
  }

  /** Returns the list for a heartbeat, without the names in {@code weir.exclude}. */
  public List<Json> report() {
    Map<String, ObjectName> consumers = KafkaClients.groupConsumers();
    Set<String> knownClientIds = new HashSet<>();
    List<Uncontrolled> found = new ArrayList<>();
    containers.forEach(
        (child, entry) -> {
          Set<String> clientIds = child.metrics().keySet();
          // A container that has been told to stop may still be in its listener.
          if (child.isRunning() || !Collections.disjoint(clientIds, consumers.keySet())) {
            found.add(entry);
            knownClientIds.addAll(clientIds);
          } else {
            containers.remove(child);
          }
        });
    return Uncontrolled.report(reconciler, found, knownClientIds);
  }

  /**
   * Describes a container. A Spring Cloud Stream binding is named by its topics, since its id is a
   * dump of its settings.
   */
  private static Uncontrolled describe(MessageListenerContainer container) {
    QueueSpec spec = ContainerSpecs.of(container);
    return container.getClass().getName().startsWith(BINDER_PACKAGE)
        ? new Uncontrolled(
            QueueSpec.legal(spec.subscription()), "spring-cloud-stream", spec.group())
        : new Uncontrolled(spec.name(), "listener-container", spec.group());
  }
}
