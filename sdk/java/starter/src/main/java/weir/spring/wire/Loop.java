package weir.spring.wire;

import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Repeats a step on a daemon thread until it is stopped. An exception never reaches the
 * application: it is logged when it first occurs or changes, and the step runs again.
 */
public final class Loop {
  private static final Logger log = LoggerFactory.getLogger(Loop.class);

  private final String task;
  private final Thread thread;
  private volatile boolean running = true;
  private String lastError;

  /** One iteration of a loop. The step does its own waiting. */
  @FunctionalInterface
  public interface Step {
    void run(Loop loop) throws Exception;
  }

  private Loop(String name, String task, Duration retryDelay, Step step, Runnable onExit) {
    this.task = task;
    thread = new Thread(() -> repeat(step, retryDelay, onExit), "weir-" + name);
    thread.setDaemon(true);
  }

  /** Starts a loop. The task completes the log message "Cannot ...". */
  public static Loop start(String name, String task, Duration retryDelay, Step step) {
    return start(name, task, retryDelay, step, () -> {});
  }

  /** Starts a loop that runs {@code onExit} on its own thread when it ends. */
  public static Loop start(
      String name, String task, Duration retryDelay, Step step, Runnable onExit) {
    Loop loop = new Loop(name, task, retryDelay, step, onExit);
    loop.thread.start();
    return loop;
  }

  public boolean isRunning() {
    return running;
  }

  /** Logs the recovery from an earlier error. A step calls this before it waits. */
  public void succeeded() {
    if (lastError != null) {
      lastError = null;
      log.info("Can {} now", task);
    }
  }

  /** Interrupts the step, and does not wait for it. */
  public void stop() {
    running = false;
    thread.interrupt();
  }

  /** Waits for a stopped loop to end. */
  public void join(Deadline deadline) throws InterruptedException {
    thread.join(Math.max(1, deadline.left().toMillis()));
  }

  private void repeat(Step step, Duration retryDelay, Runnable onExit) {
    // Nothing raises this signal, so waiting for it is an interruptible sleep.
    Signal never = new Signal();
    Duration wait = Duration.ZERO;
    while (running) {
      try {
        never.await(wait);
        wait = Duration.ZERO;
        step.run(this);
      } catch (Throwable fault) {
        String cause = Causes.root(fault).toString();
        // Kafka's timeouts give the milliseconds, which differ each time.
        String kind = cause.replaceAll("\\d+", "");
        if (running && !kind.equals(lastError) && !Quiet.coversThread()) {
          log.warn("Cannot {}, and will keep trying: {}", task, cause);
          log.debug("The fault in full", fault);
          lastError = kind;
        }
        wait = retryDelay;
      }
    }
    Thread.interrupted();
    try {
      onExit.run();
    } catch (RuntimeException fault) {
      log.debug("Could not tidy up", fault);
    }
  }
}
