package weir.streams;

import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.streams.Topology;
import weir.spring.Standalone;
import weir.spring.streams.ControlledStreams;
import weir.spring.streams.ManagedStreams;

/**
 * A {@code KafkaStreams} that Weir can pause, resume and scale, for applications without Spring.
 *
 * <pre>{@code
 * KafkaStreams streams = new WeirStreams(topology, properties);
 * streams.start();
 * }</pre>
 *
 * <p>It joins Weir when it starts, and leaves when it has closed. Its settings are the properties
 * under {@code weir}, and the service's name defaults to the {@code application.id}.
 */
public final class WeirStreams extends ControlledStreams {
  /** How long the JVM's exit waits for a shutdown hook of the application to begin the close. */
  private static final long CLOSE_BEGINS_SECONDS = 1;

  private static final long CLOSE_ENDS_SECONDS = 25;

  private final Properties properties;
  private final CountDownLatch closing = new CountDownLatch(1);
  private final CountDownLatch ended = new CountDownLatch(1);
  private final Thread exitHook = new Thread(this::awaitLastHeartbeat, "weir-exit");
  private volatile ManagedStreams queue;

  /** Creates an instance, as the constructor of {@code KafkaStreams} does. */
  public WeirStreams(Topology topology, Properties properties) {
    super(requireStreamThreads(topology), properties);
    this.properties = (Properties) properties.clone();
    setStateListener(null);
  }

  private static Topology requireStreamThreads(Topology topology) {
    if (topology.describe().subtopologies().isEmpty()) {
      throw new IllegalArgumentException(
          "Weir cannot pause a topology that has only global tables: use KafkaStreams for it");
    }
    return topology;
  }

  @Override
  protected ManagedStreams join() {
    if (queue != null) {
      throw new IllegalStateException("The client has already been started");
    }
    queue = Standalone.join(properties);
    if (queue != null) {
      Runtime.getRuntime().addShutdownHook(exitHook);
    }
    return queue;
  }

  @Override
  public void setStateListener(StateListener listener) {
    super.setStateListener(
        (next, previous) -> {
          try {
            if (listener != null) {
              listener.onChange(next, previous);
            }
          } finally {
            onState(next);
          }
        });
  }

  private void onState(State next) {
    if (next == State.PENDING_SHUTDOWN) {
      closing.countDown();
    } else if (next == State.NOT_RUNNING && queue != null) {
      Standalone.leave(queue);
      ended.countDown();
      try {
        Runtime.getRuntime().removeShutdownHook(exitHook);
      } catch (IllegalStateException expected) {
        // The JVM is already exiting, and the hook has just been released.
      }
    }
  }

  /**
   * Holds up the JVM's exit until Weir has been told that this instance stops. Kafka Streams ends a
   * close on a daemon thread, so the exit would cut that heartbeat off.
   */
  private void awaitLastHeartbeat() {
    try {
      if (closing.await(CLOSE_BEGINS_SECONDS, TimeUnit.SECONDS)) {
        ended.await(CLOSE_ENDS_SECONDS, TimeUnit.SECONDS);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
