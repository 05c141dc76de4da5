package weir.spring.streams;

import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.streams.KafkaClientSupplier;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.internals.StreamThread;

/**
 * A Kafka Streams instance that both the application and Weir can pause. It runs while neither
 * does, and its threads start only once Weir lets this instance consume.
 */
public abstract class ControlledStreams extends KafkaStreams {
  // The instance's own monitor is held throughout a start or a close, so pauses have another lock.
  private final Object pauseLock = new Object();
  private volatile boolean pausedByApplication;

  /** The commit that ends the work from before Weir's pause. It is null without such a pause. */
  private volatile ForcedCommit pauseByWeir;

  /** Creates an instance whose Kafka clients come from the supplier. */
  protected ControlledStreams(
      Topology topology, Properties properties, KafkaClientSupplier clients) {
    super(topology, properties, clients);
  }

  /** Creates an instance with the usual Kafka clients. */
  protected ControlledStreams(Topology topology, Properties properties) {
    super(topology, properties);
  }

  /** Returns the queue that is to control this instance, or null. Only the start calls it. */
  protected abstract ManagedStreams join();

  @Override
  public synchronized void start() {
    // Kafka Streams refuses to start in any other state.
    ManagedStreams queue = state() == State.CREATED ? join() : null;
    if (queue == null || queue.attach(this)) {
      super.start();
    }
  }

  @Override
  public void pause() {
    synchronized (pauseLock) {
      pausedByApplication = true;
      super.pause();
    }
  }

  /** Ends the application's pause. A pause by Weir goes on. */
  @Override
  public void resume() {
    synchronized (pauseLock) {
      pausedByApplication = false;
      if (pauseByWeir == null) {
        super.resume();
      }
    }
  }

  /** Returns whether the application has paused this instance, whatever Weir has done. */
  @Override
  public boolean isPaused() {
    return pausedByApplication;
  }

  void setPausedByWeir(boolean paused) {
    synchronized (pauseLock) {
      if (paused && pauseByWeir == null) {
        super.pause();
        pauseByWeir = new ForcedCommit(startedThreads());
      } else if (!paused) {
        pauseByWeir = null;
        if (!pausedByApplication) {
          super.resume();
        }
      }
    }
  }

  /** Returns whether Weir's pause is in force, and no processor runs or can start. */
  boolean isAtRest() {
    ForcedCommit commit = pauseByWeir;
    return commit != null && commit.isDone();
  }

  /** Makes up for a start that Weir held back, unless the instance has been closed since. */
  void startIfHeldBack() {
    if (state() == State.CREATED) {
      synchronized (this) {
        if (state() == State.CREATED) {
          super.start();
        }
      }
    }
  }

  /** Returns the stream threads that have not ended. Each has one consumer. */
  List<StreamThread> startedThreads() {
    List<StreamThread> started = new ArrayList<>();
    if (state() != State.CREATED) {
      processStreamThread(started::add);
    }
    started.removeIf(thread -> thread.state() == StreamThread.State.DEAD);
    return started;
  }

  String id() {
    return clientId;
  }
}
