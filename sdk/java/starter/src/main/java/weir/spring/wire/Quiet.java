package weir.spring.wire;

import org.slf4j.LoggerFactory;

/**
 * Keeps the client's own threads out of the log until it has found Weir. Where Weir is not
 * installed, one line says so, and each thread would only repeat it.
 */
public final class Quiet {
  private static final ThreadLocal<Quiet> OF_THREAD = new ThreadLocal<>();

  private volatile boolean isOn;
  private Runnable removeFilter = () -> {};

  /** Begins the quiet, unless the client is being debugged. */
  public synchronized void begin() {
    if (isOn || LoggerFactory.getLogger(Quiet.class).isDebugEnabled()) {
      return;
    }
    isOn = true;
    // Kafka's clients log under the same names as the application's, and SLF4J has no filters.
    if (LoggerFactory.getILoggerFactory().getClass().getName().startsWith("ch.qos.logback.")) {
      removeFilter = KafkaLogFilter.install(Quiet::coversThread);
    }
  }

  /** Ends the quiet. An error that lasts is logged when it next occurs. */
  public synchronized void end() {
    if (isOn) {
      isOn = false;
      removeFilter.run();
    }
  }

  public boolean isOn() {
    return isOn;
  }

  /** Returns a step whose thread is quiet whenever this is on. */
  public Loop.Step cover(Loop.Step step) {
    return loop -> {
      OF_THREAD.set(this);
      step.run(loop);
    };
  }

  /** Runs an action quietly on one of the application's threads. */
  public void run(Runnable action) {
    OF_THREAD.set(this);
    try {
      action.run();
    } finally {
      OF_THREAD.remove();
    }
  }

  static boolean coversThread() {
    Quiet quiet = OF_THREAD.get();
    return quiet != null && quiet.isOn;
  }
}
