package weir.spring;

import java.util.Collection;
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
import weir.spring.listeners.WatchedRegistry;

/**
 * Joins Weir just before Spring starts the listeners, and leaves just after it has stopped them.
 */
final class WeirLifecycle implements SmartLifecycle, SmartApplicationListener {
  private final Parts parts;
  private final ApplicationContext context;
  private volatile Session session;
  private boolean hasOutcomes;

  WeirLifecycle(Parts parts, ApplicationContext context) {
    this.parts = parts;
    this.context = context;
  }

  @Override
  public int getPhase() {
    int earliest =
        registries().stream()
            .mapToInt(SmartLifecycle::getPhase)
            .min()
            .orElse(AbstractMessageListenerContainer.DEFAULT_PHASE);
    return Math.max(earliest, Integer.MIN_VALUE + 1) - 1;
  }

  @Override
  public void start() {
    for (KafkaListenerEndpointRegistry registry : registries()) {
      if (registry instanceof WatchedRegistry watched) {
        watched.reportTo(parts.board);
      }
      registry
          .getListenerContainers()
          .forEach(container -> parts.board.adopt(container, registry::isRunning));
    }
    OutcomeHandler handler = context.getBeanProvider(OutcomeHandler.class).getIfAvailable();
    if (handler != null && !hasOutcomes) {
      if (parts.board.find(Outcomes.QUEUE, null, null).isPresent()) {
        throw new IllegalStateException(
            "An OutcomeHandler adds the queue \"outcomes\": give the listener of that id another");
      }
      parts.board.adopt(Outcomes.container(parts.link, handler), null);
      hasOutcomes = true;
    }
    session = new Session(parts, context);
    session.start();
  }

  @Override
  public void stop() {
    Session ending = session;
    session = null;
    if (ending != null) {
      ending.stop();
    }
  }

  @Override
  public boolean isRunning() {
    return session != null;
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
      parts.beatNow.raise();
      parts.registerNow.raise();
    } else if (event instanceof ConsumerStartingEvent starting) {
      parts.uncontrolled.onStarting(starting);
    } else if (event instanceof ConsumerStoppedEvent) {
      parts.uncontrolled.onStopped(event.getSource());
    } else if (event.getSource() == context) {
      parts.board.beginStop();
    }
  }

  private Collection<KafkaListenerEndpointRegistry> registries() {
    return context.getBeansOfType(KafkaListenerEndpointRegistry.class).values();
  }
}
