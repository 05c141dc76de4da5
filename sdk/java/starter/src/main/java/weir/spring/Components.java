package weir.spring;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.context.ApplicationContext;
import weir.spring.actuator.HealthPoller;
import weir.spring.listeners.Listeners;
import weir.spring.listeners.UncontrolledConsumers;
import weir.spring.queues.Reconciler;
import weir.spring.wire.BlockingProducer;
import weir.spring.wire.InstanceContext;
import weir.spring.wire.Limits;
import weir.spring.wire.MetricSender;
import weir.spring.wire.RecordFetcher;
import weir.spring.wire.Signal;

/**
 * The starter's components that last as long as the application context. Spring stops the listeners
 * before the web server has drained, and those last requests may still send metrics and dead
 * letters.
 */
final class Components implements DisposableBean {
  final WeirProperties settings;
  final Signal heartbeatDue = new Signal();
  final Signal registrationDue = new Signal();
  final Gauges gauges = new Gauges();
  // These are the errors that keep this instance from working, which its heartbeats report.
  final Problems problems =
      new Problems(
          () -> {
            heartbeatDue.raise();
            registrationDue.raise();
          });
  // The reconciler pauses and scales the listeners as the control record says.
  final Reconciler reconciler;
  final Listeners listeners;
  final UncontrolledConsumers uncontrolled;
  final HealthPoller health;
  final Connections connections;
  final InstanceContext instanceContext;
  final MetricSender metrics;
  // The fetcher reads a failed record again, since its dead letter needs the original bytes.
  final RecordFetcher fetcher;

  /**
   * Sends dead letters and the results of retries. Heartbeats use another producer, so that no dead
   * letter delays one.
   */
  final BlockingProducer letters;

  /**
   * Whether Weir's control topic, which carries its pauses, is on the listeners' own brokers, and
   * none of those answers.
   */
  volatile boolean kafkaIsDown;

  Components(WeirProperties settings, ApplicationContext context) {
    this.settings = settings;
    boolean obeys = settings.obey() != WeirProperties.Obey.NEVER;
    reconciler =
        new Reconciler(obeys, settings.exclude(), heartbeatDue::raise, registrationDue::raise);
    listeners = new Listeners(reconciler, heartbeatDue::raise, registrationDue::raise);
    uncontrolled = new UncontrolledConsumers(reconciler, listeners);
    health =
        new HealthPoller(settings.heartbeatInterval(), heartbeatDue::raise, registrationDue::raise);
    connections = new Connections(context, reconciler, settings);
    instanceContext =
        new InstanceContext(
            service(settings, context),
            instance(settings),
            settings.prefix(),
            connections::reading,
            connections::writing);
    metrics = new MetricSender(instanceContext);
    fetcher = new RecordFetcher(instanceContext);
    letters = new BlockingProducer(instanceContext, "letters", Duration.ofSeconds(10));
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

  private static String instance(WeirProperties settings) {
    if (settings.instance() != null) {
      return Limits.name("weir.instance", settings.instance());
    }
    // The JVM's name is PID@HOST.
    String host = ManagementFactory.getRuntimeMXBean().getName().replaceFirst("^\\d+@", "");
    // Cutting the host name leaves room for the process id within the 255 bytes of a name.
    return Limits.truncate(host, 200) + "-" + ProcessHandle.current().pid();
  }
}
