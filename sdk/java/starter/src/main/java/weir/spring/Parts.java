package weir.spring;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.context.ApplicationContext;
import weir.spring.actuator.HealthWatch;
import weir.spring.listeners.Board;
import weir.spring.listeners.UncontrolledConsumers;
import weir.spring.wire.Limits;
import weir.spring.wire.Link;
import weir.spring.wire.MetricSender;
import weir.spring.wire.RecordFetcher;
import weir.spring.wire.Sender;
import weir.spring.wire.Signal;

/**
 * What lasts as long as the application context. Spring stops the listeners before the web server
 * has drained, and those last requests may still send metrics and letters.
 */
final class Parts implements DisposableBean {
  final WeirProperties settings;
  final Signal beatNow = new Signal();
  final Signal registerNow = new Signal();
  final Gauges gauges = new Gauges();
  final Problems problems =
      new Problems(
          () -> {
            beatNow.raise();
            registerNow.raise();
          });
  final Board board;
  final UncontrolledConsumers uncontrolled;
  final HealthWatch health;
  final Connections connections;
  final Link link;
  final MetricSender metrics;
  final RecordFetcher fetcher;

  /** Also for results. Heartbeats have their own producer, so that no letter delays one. */
  final Sender letters;

  /** Whether the control topic is on the listeners' own brokers, and none of those answers. */
  volatile boolean kafkaIsDown;

  Parts(WeirProperties settings, ApplicationContext context) {
    this.settings = settings;
    boolean obeys = settings.obey() != WeirProperties.Obey.NEVER;
    board = new Board(obeys, settings.exclude(), beatNow::raise, registerNow::raise);
    uncontrolled = new UncontrolledConsumers(board);
    health = new HealthWatch(settings.heartbeatInterval(), beatNow::raise, registerNow::raise);
    connections = new Connections(context, board, settings);
    link =
        new Link(
            service(settings, context),
            instance(settings),
            settings.prefix(),
            connections::reading,
            connections::writing);
    metrics = new MetricSender(link);
    fetcher = new RecordFetcher(link);
    letters = new Sender(link, "letters", Duration.ofSeconds(10));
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
    return Limits.cut(host, 200) + "-" + ProcessHandle.current().pid();
  }
}
