package weir.spring;

import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import weir.spring.queues.Uncontrolled;
import weir.spring.streams.ManagedStreams;
import weir.spring.wire.Connection;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * Connects Kafka Streams instances to Weir without Spring. Those of one service share a connection,
 * which ends when the last has closed. Applications use {@link weir.streams.WeirStreams}.
 */
public final class Standalone extends Core implements Host {
  /** The connected instances of this JVM, by their prefix, service and instance id. */
  private static final Map<List<String>, Standalone> CONNECTED = new ConcurrentHashMap<>();

  private final Connection connection;
  private final Supervisor supervisor;

  private Standalone(WeirProperties settings, String service, Connection ofApplication) {
    super(settings, service);
    connection = ofApplication.with(settings.kafkaOverrides());
    supervisor = new Supervisor(this, this);
  }

  /**
   * Makes a queue of the Kafka Streams instance with these properties, and waits up to 3 s to learn
   * whether Weir has paused or scaled it.
   *
   * @return the queue, or null if the settings keep it from Weir
   */
  public static synchronized ManagedStreams join(Properties properties) {
    WeirProperties settings = PlainSettings.read(properties, System.getenv());
    if (!settings.enabled()) {
      return null;
    }
    ManagedStreams.Config config = ManagedStreams.Config.of(properties);
    String service =
        settings.service() == null
            ? config.spec().name()
            : Limits.name("weir.service", settings.service());
    List<String> key = List.of(settings.prefix(), service, String.valueOf(settings.instance()));
    Standalone known = CONNECTED.get(key);
    Standalone host =
        known == null ? new Standalone(settings, service, config.connection()) : known;
    if (host.reconciler.excludes(config.spec().name())) {
      return null;
    }
    ManagedStreams queue = new ManagedStreams(config, host.heartbeatDue::raise);
    host.reconciler.add(queue, false);
    if (known == null) {
      CONNECTED.put(key, host);
      host.supervisor.start();
    }
    return queue;
  }

  /** Releases a queue whose Kafka Streams instance has closed. */
  public static synchronized void leave(ManagedStreams queue) {
    for (Standalone host : CONNECTED.values()) {
      if (host.reconciler.all().equals(List.of(queue))) {
        CONNECTED.values().remove(host);
        host.supervisor.stop();
      } else if (host.reconciler.all().contains(queue)) {
        host.reconciler.remove(queue);
      }
    }
  }

  @Override
  Connection reading() {
    return connection;
  }

  @Override
  Connection writing() {
    return connection;
  }

  @Override
  public Json describe(Json registration) {
    return registration.put("version", settings.version());
  }

  @Override
  public boolean isBroken() {
    return reconciler.all().stream().anyMatch(queue -> ((ManagedStreams) queue).hasFailed());
  }

  /** Leaves out the queues of this JVM's other services, which answer to Weir themselves. */
  @Override
  public List<Json> uncontrolled() {
    List<String> known =
        CONNECTED.values().stream().flatMap(host -> host.reconciler.clientIds().stream()).toList();
    return Uncontrolled.report(reconciler, List.of(), known);
  }
}
