package weir.spring.listeners;

import java.util.concurrent.Semaphore;

/**
 * Keeps the JVM from ending while Weir has stopped a listener's consumers. In an application with
 * no web server, their threads are all that keeps it running.
 */
final class KeepAlive {
  private final Semaphore released = new Semaphore(0);

  KeepAlive() {
    Thread thread = new Thread(released::acquireUninterruptibly, "weir-keep-alive");
    thread.setDaemon(false);
    thread.start();
  }

  void release() {
    released.release();
  }
}
