package weir.spring.listeners;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cloud.stream.binder.AbstractMessageChannelBinder;
import org.springframework.cloud.stream.binder.Binder;
import org.springframework.cloud.stream.binder.DefaultBinderFactory;
import org.springframework.cloud.stream.config.BindingServiceProperties;
import org.springframework.cloud.stream.config.ConsumerEndpointCustomizer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.Lifecycle;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.integration.core.MessageProducer;
import org.springframework.integration.support.context.NamedComponent;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.util.StringUtils;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.QueueSpec.Kind;

/**
 * Makes each input binding of Spring Cloud Stream's Kafka binder a queue, the unit that Weir pauses
 * and scales. The binder creates its listener containers outside any registry, whenever it binds.
 *
 * <p>A binder takes only one customizer bean of each type, and those are left to the application.
 * This class wraps the binder's endpoint customizer, which is the last to run before a start.
 */
public final class Bindings implements DefaultBinderFactory.Listener {
  private static final Logger log = LoggerFactory.getLogger(Bindings.class);
  private static final String CONTAINER_FIELD = "messageListenerContainer";

  private final Supplier<Listeners> listeners;
  private final Supplier<BindingServiceProperties> properties;
  private final ConfigurableEnvironment environment;

  /** The endpoint that was last bound under each queue's name. */
  private final Map<String, Endpoint> bound = new ConcurrentHashMap<>();

  private record Endpoint(Lifecycle adapter, MessageListenerContainer container) {}

  /**
   * Creates the listener that Spring Cloud Stream tells of each new binder. It is needed before any
   * properties can be bound, so it looks other beans up only later.
   */
  public Bindings(
      Supplier<Listeners> listeners,
      Supplier<BindingServiceProperties> properties,
      ConfigurableEnvironment environment) {
    this.environment = environment;
    this.listeners = listeners;
    this.properties = properties;
  }

  @Override
  public void afterBinderContextInitialized(String name, ConfigurableApplicationContext context) {
    if (context.getBean(Binder.class) instanceof AbstractMessageChannelBinder<?, ?, ?> binder) {
      guarded(name, () -> watch(binder));
    }
  }

  /** Runs what reads private fields, which a later Spring Cloud Stream may have renamed. */
  private static void guarded(String name, Runnable work) {
    try {
      work.run();
    } catch (RuntimeException | LinkageError fault) {
      log.warn("Weir cannot steer the bindings of {}", name, fault);
    }
  }

  @SuppressWarnings("unchecked")
  private void watch(AbstractMessageChannelBinder<?, ?, ?> binder) {
    var own =
        (ConsumerEndpointCustomizer<MessageProducer>)
            new DirectFieldAccessor(binder).getPropertyValue("consumerCustomizer");
    binder.setConsumerEndpointCustomizer(
        (MessageProducer adapter, String destination, String group) -> {
          own.configure(adapter, destination, group);
          guarded(destination, () -> adopt(adapter, destination, group));
        });
  }

  private void adopt(MessageProducer endpoint, String destination, String group) {
    var fields = new DirectFieldAccessor(endpoint);
    // The endpoints of other binders, such as RabbitMQ's, have no Kafka container.
    if (fields.isReadableProperty(CONTAINER_FIELD)
        && fields.getPropertyValue(CONTAINER_FIELD) instanceof MessageListenerContainer container
        && endpoint instanceof Lifecycle adapter) {
      QueueSpec reads = ContainerSpecs.of(container);
      if (listeners.get().reconciler.excludes(reads.subscription())) {
        return;
      }
      String binding =
          endpoint.getOutputChannel() instanceof NamedComponent channel
              ? Objects.requireNonNullElse(channel.getComponentName(), destination)
              : destination;
      String name = QueueSpec.legal(queueName(binding, destination));
      Endpoint earlier = bound.put(name, new Endpoint(adapter, container));
      if (earlier != null && !earlier.adapter().isRunning()) {
        listeners.get().forget(earlier.container());
      }
      Kind kind = hasOwnGroup(binding, group) ? Kind.PER_INSTANCE : Kind.SHARED;
      listeners.get().adoptBinding(container, reads.as(name, kind), adapter::isRunning);
    }
  }

  /** Returns whether each instance has a group of its own, as it does without a {@code group}. */
  private boolean hasOwnGroup(String binding, String group) {
    List<String> sources =
        List.of(
            "${spring.cloud.stream.bindings." + binding + ".group}",
            "${spring.cloud.stream.default.group}");
    return !StringUtils.hasText(group) || new InstanceGroups(environment).isOwn(group, sources);
  }

  /**
   * Returns the binding's name, such as {@code orders-in-0}. A binding with a container for each of
   * several destinations is a queue for each, such as {@code orders-in-0:returns}.
   */
  private String queueName(String binding, String destination) {
    String all = properties.get().getBindingDestination(binding);
    return all.contains(",") && !destination.contains(",") ? binding + ":" + destination : binding;
  }
}
