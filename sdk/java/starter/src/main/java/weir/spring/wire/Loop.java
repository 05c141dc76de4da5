package weir.spring.wire;

import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.core.NestedExceptionUtils;

/**
 * Repeats a step on a daemon thread until it is stopped. No fault of the step reaches the
 * application: it is logged when it begins or changes, and the step runs again.
 */
public final class Loop {
  private static final Logger log = LoggerFactory.getLogger(Loop.class);

  private final String task;
  private final Thread thread;
  private volatile boolean running = true;
  private String trouble;

  /** One turn of a loop, which does its own waiting. */
  @FunctionalInterface
  public interface Step {
    void run(Loop loop) throws Exception;
  }

  private Loop(String name, String task, Duration afterFault, Step step, Runnable last) {
    this.task = task;
    thread = new Thread(() -> repeat(step, afterFault, last), "weir-" + name);
    thread.setDaemon(true);
  }

  /** The task completes the sentence "Cannot ...". */
  public static Loop start(String name, String task, Duration afterFault, Step step) {
    return start(name, task, afterFault, step, () -> {});
  }

  /** The same, with something to run on the loop's thread when it ends. */
  public static Loop start(
      String name, String task, Duration afterFault, Step step, Runnable last) {
    Loop loop = new Loop(name, task, afterFault, step, last);
    loop.thread.start();
    return loop;
  }

  public boolean isRunning() {
    return running;
  }

  /** For the step to say that it works, before it waits. */
  public void succeeded() {
    if (trouble != null) {
      trouble = null;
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

  private void repeat(Step step, Duration afterFault, Runnable last) {
    Signal never = new Signal();
    Duration wait = Duration.ZERO;
    while (running) {
      try {
        never.await(wait);
        wait = Duration.ZERO;
        step.run(this);
      } catch (Throwable fault) {
        String cause = NestedExceptionUtils.getMostSpecificCause(fault).toString();
        // Kafka's timeouts give the milliseconds, which differ each time.
        String kind = cause.replaceAll("\\d+", "");
        if (running && !kind.equals(trouble)) {
          log.warn("Cannot {}, and will keep trying: {}", task, cause);
          log.debug("The fault in full", fault);
        }
        trouble = kind;
        wait = afterFault;
      }
    }
    Thread.interrupted();
    try {
      last.run();
    } catch (RuntimeException fault) {
      log.debug("Could not tidy up", fault);
    }
  }
}
