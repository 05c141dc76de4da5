package weir.spring;

import java.util.Collection;
import java.util.Comparator;
import java.util.stream.IntStream;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.SmartApplicationListener;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.event.ConsumerStartingEvent;
import org.springframework.kafka.event.ConsumerStoppedEvent;
import org.springframework.kafka.listener.AbstractMessageListenerContainer;
import org.springframework.util.ClassUtils;
import weir.spring.listeners.WatchedRegistry;
import weir.spring.streams.FactoryBeans;

/**
 * Connects the application to Weir just before Spring starts the Kafka listeners, and disconnects
 * it just after Spring has stopped them.
 */
final class WeirLifecycle implements SmartLifecycle, SmartApplicationListener {
  private static final boolean HAS_STREAMS =
      ClassUtils.isPresent(
          "org.apache.kafka.streams.KafkaStreams", WeirLifecycle.class.getClassLoader());

  private final Components components;
  private final ApplicationContext context;
  // This runs the threads that talk to Weir.
  private volatile Supervisor supervisor;
  // This is true once the listener for the OutcomeHandler exists, which outlasts a stop.
  private boolean hasOutcomes;

  WeirLifecycle(Components components, ApplicationContext context) {
    this.components = components;
    this.context = context;
  }

  /**
   * Returns the phase just before that of the earliest listener registry or topology. Spring Cloud
   * Stream binds earlier still, so its brokers are known by then.
   */
  @Override
  public int getPhase() {
    int earliest =
        IntStream.concat(
                registries().stream().mapToInt(SmartLifecycle::getPhase),
                HAS_STREAMS ? FactoryBeans.phases(context) : IntStream.empty())
            .min()
            .orElse(AbstractMessageListenerContainer.DEFAULT_PHASE);
    return Math.max(earliest, Integer.MIN_VALUE + 1) - 1;
  }

  @Override
  public void start() {
    // The reconciler pauses and scales the containers that it has adopted. A WatchedRegistry also
    // hands it those that are registered later.
    for (KafkaListenerEndpointRegistry registry : registries()) {
      if (registry instanceof WatchedRegistry watched) {
        watched.reportTo(components.listeners);
      }
      registry.getListenerContainers().stream()
          .sorted(Comparator.comparing(container -> container.getMainListenerId() != null))
          .forEach(container -> components.listeners.adopt(container, registry::isRunning));
    }
    if (HAS_STREAMS) {
      FactoryBeans.adopt(context, components.reconciler, components.heartbeatDue::raise);
    }
    OutcomeHandler handler = context.getBeanProvider(OutcomeHandler.class).getIfAvailable();
    if (handler != null && !hasOutcomes) {
      // This looks a listener up by its queue's name alone.
      if (components.listeners.find(Outcomes.QUEUE, null, null).isPresent()) {
        throw new IllegalStateException(
            "An OutcomeHandler adds the queue \"outcomes\": give the listener of that id another");
      }
      // The null says that this container belongs to no registry.
      components.listeners.adopt(Outcomes.container(components.instanceContext, handler), null);
      hasOutcomes = true;
    }
    supervisor = new Supervisor(components, new SpringHost(components, context));
    supervisor.start();
  }

  @Override
  public void stop() {
    Supervisor running = supervisor;
    supervisor = null;
    if (running != null) {
      running.stop();
    }
  }

  @Override
  public boolean isRunning() {
    return supervisor != null;
  }

  @Override
  public boolean supportsEventType(Class<? extends ApplicationEvent> type) {
    return AvailabilityChangeEvent.class.isAssignableFrom(type)
        || type == ContextClosedEvent.class
        || type == ConsumerStartingEvent.class
        || type == ConsumerStoppedEvent.class;
  }

  @Override
  public void onApplicationEvent(ApplicationEvent event) {
    if (event instanceof AvailabilityChangeEvent<?>) {
      components.heartbeatDue.raise();
      components.registrationDue.raise();
    } else if (event instanceof ConsumerStartingEvent starting) {
      components.uncontrolled.onStarting(starting);
    } else if (event instanceof ConsumerStoppedEvent) {
      components.uncontrolled.onStopped(event.getSource());
    } else if (event.getSource() == context) {
      // The context is closing, so from now on no consumer and no retry may start.
      components.reconciler.beginStop();
    }
  }

  private Collection<KafkaListenerEndpointRegistry> registries() {
    return context.getBeansOfType(KafkaListenerEndpointRegistry.class).values();
  }
}
