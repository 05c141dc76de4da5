package weir.spring.streams;

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.streams.KafkaStreams.State;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.processor.internals.StreamThread;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.queues.DesiredState;
import weir.spring.queues.KeepAlive;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.Workload;
import weir.spring.wire.Connection;
import weir.spring.wire.Deadline;
import weir.spring.wire.Loop;
import weir.spring.wire.Signal;

/**
 * Pauses and scales a Kafka Streams application as Weir demands. It is a queue, the unit that Weir
 * controls, and its consumers are the stream threads. The queue outlasts its Kafka Streams
 * instance, which Spring replaces at each start. A control loop adds and removes threads, since
 * that blocks.
 */
public final class ManagedStreams implements Workload {
  private static final Logger log = LoggerFactory.getLogger(ManagedStreams.class);

  /** How often the loop looks at threads that have yet to commit or end. */
  private static final Duration BUSY_TICK = Duration.ofMillis(50);

  /** How often the loop checks for changes that the application made. */
  private static final Duration IDLE_TICK = Duration.ofMillis(500);

  private final Config config;
  private final Runnable onHeartbeatDue;
  private final Signal wake = new Signal();
  private final ThreadTotals totals = new ThreadTotals();

  /** The instance that the application started last, or null. */
  private volatile ControlledStreams streams;

  private volatile DesiredState desired = DesiredState.WAIT;

  /** The desired state whose number of threads is running, or null. */
  private volatile DesiredState counted;

  /** Whether Weir has set the number of threads. Otherwise the application may change it. */
  private boolean scaled;

  /** The state that a heartbeat was last asked for, because it had taken full effect. */
  private DesiredState announced;

  private KeepAlive keepAlive;
  private volatile Loop loop;

  /** What the properties of a Kafka Streams application say about its queue. */
  public record Config(QueueSpec spec, Connection connection, int threads) {
    /** Reads the properties. The queue lists no topics, so Weir takes those of its group. */
    public static Config of(Properties properties) {
      ForcedCommit.requirePossible();
      // Only a subclass can keep the constructor from logging every setting.
      StreamsConfig all = new StreamsConfig(properties, false) {};
      String id = all.getString(StreamsConfig.APPLICATION_ID_CONFIG);
      return new Config(
          new QueueSpec(QueueSpec.legal(id), id, List.of(), null),
          new Connection(all.getRestoreConsumerConfigs(id)),
          all.getInt(StreamsConfig.NUM_STREAM_THREADS_CONFIG));
    }
  }

  /** Creates the queue, whose callback asks for a heartbeat. */
  public ManagedStreams(Config config, Runnable onHeartbeatDue) {
    this.config = config;
    this.onHeartbeatDue = onHeartbeatDue;
  }

  /** Takes control of an instance that is starting, and returns whether its threads may start. */
  synchronized boolean attach(ControlledStreams starting) {
    streams = starting;
    counted = null;
    setDesiredState(desired);
    return count(desired) > 0;
  }

  /** Returns whether an error has shut the instance down. */
  public boolean hasFailed() {
    return streams != null && streams.state() == State.ERROR;
  }

  @Override
  public QueueSpec spec() {
    return config.spec();
  }

  @Override
  public Connection connection() {
    return config.connection();
  }

  @Override
  public int configuredCount() {
    return config.threads();
  }

  @Override
  public boolean isScalable() {
    return true;
  }

  @Override
  public boolean canThrottle() {
    return false;
  }

  @Override
  public boolean canReplay() {
    return false;
  }

  @Override
  public synchronized void setDesiredState(DesiredState next) {
    if (streams != null) {
      // Threads leave one by one, and those that remain must not take over the others' records.
      streams.setPausedByWeir(next.paused() || count(next) == 0);
    }
    desired = next;
    updateKeepAlive();
    wake.raise();
  }

  @Override
  public synchronized boolean isApplied() {
    return desired.equals(counted) && (!desired.paused() || isPaused());
  }

  @Override
  public synchronized boolean isPaused() {
    return desired.paused() && (streams == null || streams.isAtRest());
  }

  @Override
  public boolean isPausedByApplication() {
    ControlledStreams current = streams;
    return current != null && current.isPaused();
  }

  @Override
  public Counts counts() {
    if (streams != null) {
      totals.update(streams.metrics());
    }
    return totals.with(threadCount());
  }

  @Override
  public List<String> clientIds() {
    return streams == null ? List.of() : List.of(streams.id());
  }

  @Override
  public void open() {
    String name = spec().name();
    // The loop repeats `step`, waits 2 s after an error, and runs the last argument when it ends.
    loop =
        Loop.start(
            "queue-" + name,
            "run the queue " + name,
            Duration.ofSeconds(2),
            this::step,
            this::updateKeepAlive);
  }

  @Override
  public void abandon() {
    if (loop != null) {
      loop.stop();
    }
  }

  /** Ends the control loop. Whoever started the instance closes it. */
  @Override
  public void close(Deadline deadline) throws InterruptedException {
    abandon();
    if (loop != null) {
      loop.join(deadline);
    }
  }

  @Override
  public void awaitEmpty(Deadline deadline) throws InterruptedException {
    while (threadCount() > 0 && !deadline.hasPassed()) {
      wake.await(BUSY_TICK);
    }
  }

  private void step(Loop current) throws InterruptedException {
    DesiredState wanted = desired;
    ControlledStreams instance = streams;
    boolean countIsRight = instance == null || applyCount(instance, wanted);
    synchronized (this) {
      counted = countIsRight && instance == streams ? wanted : null;
      updateKeepAlive();
    }
    DesiredState applied = isApplied() ? wanted : null;
    if (applied != null && !applied.equals(announced)) {
      current.succeeded();
      onHeartbeatDue.run();
    }
    announced = applied;
    wake.await(applied == null ? BUSY_TICK : IDLE_TICK);
  }

  /** Adds or removes at most one thread, and returns whether their number was already right. */
  private boolean applyCount(ControlledStreams instance, DesiredState wanted) {
    int count = count(wanted);
    if (count > 0) {
      instance.startIfHeldBack();
    }
    List<StreamThread> threads = instance.startedThreads();
    if (!instance.state().isRunningOrRebalancing()) {
      return threads.isEmpty();
    }
    boolean isDemanded = wanted.waiting() || wanted.share() != null;
    scaled |= isDemanded;
    if (!scaled || threads.size() == count) {
      scaled = isDemanded;
      return true;
    }
    // A thread that is ending, as after an error, may be about to be replaced.
    if (threads.stream().noneMatch(one -> one.state() == StreamThread.State.PENDING_SHUTDOWN)) {
      log.info("The queue {} goes from {} to {} threads", spec().name(), threads.size(), count);
      if (threads.size() < count) {
        instance.addStreamThread();
      } else {
        totals.update(instance.metrics());
        // This returns once the thread has committed and left its group, also as a static member.
        instance.removeStreamThread();
      }
    }
    return false;
  }

  private int count(DesiredState wanted) {
    // Nothing may consume while the client is still waiting to read Weir's control record.
    if (wanted.waiting()) {
      return 0;
    }
    return wanted.share() == null ? config.threads() : wanted.share();
  }

  private int threadCount() {
    return streams == null ? 0 : streams.startedThreads().size();
  }

  /**
   * Keeps the JVM running while the instance is open. It may have no threads, and those that the
   * control loop adds are daemons like the loop itself.
   */
  private synchronized void updateKeepAlive() {
    boolean isOpen =
        streams != null
            && (streams.state() == State.CREATED || streams.state().isRunningOrRebalancing());
    boolean isNeeded = isOpen && (loop == null || loop.isRunning());
    if (isNeeded && keepAlive == null) {
      keepAlive = new KeepAlive();
    } else if (!isNeeded && keepAlive != null) {
      keepAlive.release();
      keepAlive = null;
    }
  }
}
