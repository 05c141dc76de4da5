package weir.spring;

import java.time.Duration;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.context.ApplicationContext;
import weir.spring.actuator.HealthPoller;
import weir.spring.listeners.Listeners;
import weir.spring.listeners.UncontrolledConsumers;
import weir.spring.wire.BlockingProducer;
import weir.spring.wire.Connection;
import weir.spring.wire.Limits;
import weir.spring.wire.MetricSender;
import weir.spring.wire.RecordFetcher;

/**
 * The starter's components that last as long as the application context. Spring stops the listeners
 * before the web server has drained, and those last requests may still send metrics and dead
 * letters.
 */
final class Components extends Core implements DisposableBean {
  final Listeners listeners;
  final UncontrolledConsumers uncontrolled;
  final HealthPoller health;
  final Connections connections;
  final MetricSender metrics;
  // The fetcher reads a failed record again, since its dead letter needs the original bytes.
  final RecordFetcher fetcher;

  /**
   * Sends dead letters and the results of retries. Heartbeats use another producer, so that no dead
   * letter delays one.
   */
  final BlockingProducer letters;

  Components(WeirProperties settings, ApplicationContext context) {
    super(settings, service(settings, context));
    listeners = new Listeners(reconciler, heartbeatDue::raise, registrationDue::raise);
    uncontrolled = new UncontrolledConsumers(reconciler, listeners);
    health =
        new HealthPoller(settings.heartbeatInterval(), heartbeatDue::raise, registrationDue::raise);
    connections = new Connections(context, reconciler, settings);
    metrics = new MetricSender(instanceContext);
    fetcher = new RecordFetcher(instanceContext);
    letters = new BlockingProducer(instanceContext, "letters", Duration.ofSeconds(10));
  }

  @Override
  Connection reading() {
    return connections.reading();
  }

  @Override
  Connection writing() {
    return connections.writing();
  }

  @Override
  public void destroy() throws InterruptedException {
    try (letters;
        fetcher) {
      metrics.close();
    }
  }

  private static String service(WeirProperties settings, ApplicationContext context) {
    if (settings.service() != null) {
      return Limits.name("weir.service", settings.service());
    }
    String name = context.getEnvironment().getProperty("spring.application.name", "");
    if (name.isBlank() && settings.enabled()) {
      throw new IllegalArgumentException(
          "Weir needs a name for this service: set spring.application.name or weir.service");
    }
    return settings.enabled() ? Limits.name("spring.application.name", name) : name;
  }
}
