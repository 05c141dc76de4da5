package weir.spring.listeners;

import java.util.concurrent.Semaphore;

/**
 * Keeps the JVM from ending. In an application with no web server only the consumers' threads do
 * that, so it would exit when Weir scales it.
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
