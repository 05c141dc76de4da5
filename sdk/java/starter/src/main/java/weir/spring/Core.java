package weir.spring;

import java.lang.management.ManagementFactory;
import weir.spring.queues.Reconciler;
import weir.spring.wire.Connection;
import weir.spring.wire.InstanceContext;
import weir.spring.wire.Limits;
import weir.spring.wire.Signal;

/**
 * The state that the threads which talk to Weir share, in an application with or without Spring.
 */
abstract class Core {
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
  // The reconciler pauses and scales the consumers as Weir's control record says.
  final Reconciler reconciler;
  final InstanceContext instanceContext;

  /**
   * Whether Weir's control topic, which carries its pauses, is on the consumers' own brokers, and
   * none of those answers.
   */
  volatile boolean kafkaIsDown;

  Core(WeirProperties settings, String service) {
    this.settings = settings;
    boolean obeys = settings.obey() != WeirProperties.Obey.NEVER;
    reconciler =
        new Reconciler(obeys, settings.exclude(), heartbeatDue::raise, registrationDue::raise);
    instanceContext =
        new InstanceContext(
            service, instance(settings), settings.prefix(), this::reading, this::writing);
  }

  /** Returns the connection with which Weir's topics are read. */
  abstract Connection reading();

  /** Returns the connection with which Weir's topics are written. */
  abstract Connection writing();

  /** Returns whether Weir's topics are on the same brokers as every queue's topics. */
  boolean queuesShareBrokersWithWeir() {
    Connection weir = reading();
    return reconciler.all().stream().allMatch(queue -> weir.reachesSameAs(queue.connection()));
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
