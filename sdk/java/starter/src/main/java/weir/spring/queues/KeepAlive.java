package weir.spring.queues;

import java.util.concurrent.Semaphore;

/**
 * Keeps the JVM from ending while Weir has stopped a listener's consumers. In an application with
 * no web server, their threads are all that keeps it running.
 */
public final class KeepAlive {
  private final Semaphore released = new Semaphore(0);

  /** Starts the thread that keeps the JVM running. */
  public KeepAlive() {
    Thread thread = new Thread(released::acquireUninterruptibly, "weir-keep-alive");
    thread.setDaemon(false);
    thread.start();
  }

  /** Ends the thread. */
  public void release() {
    released.release();
  }
}
