package weir.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import weir.spring.WeirProperties.Obey;
import weir.spring.wire.ControlFollower;
import weir.spring.wire.Deadline;
import weir.spring.wire.Loop;

/** Starts and stops the threads that talk to Weir, for one run of the application. */
final class Supervisor {

  /**
   * How long startup waits for the control state, which says how Weir has paused and scaled the
   * service. If the state arrives in time, Spring starts the listener containers itself, and a
   * misconfigured one fails the startup as it would without Weir.
   */
  private static final Duration STARTUP_TIMEOUT = Duration.ofSeconds(3);

  private final Core components;
  private final Host host;

  /**
   * This opens once the reader of Weir's retry commands knows its first offsets, or after {@code
   * weir.control-timeout}. Weir may send a retry to any instance that it has heard of, so no
   * registration or heartbeat is sent before.
   */
  private final CountDownLatch mayRegister = new CountDownLatch(1);

  private final CompletableFuture<Void> registerTimeout = new CompletableFuture<>();
  private final List<Loop> loops = new ArrayList<>();
  private final ControlObserver controlObserver;
  private final Reporter reporter;

  Supervisor(Core components, Host host) {
    this.components = components;
    this.host = host;
    reporter = new Reporter(components, host, mayRegister);
    controlObserver = new ControlObserver(components);
  }

  void start() {
    WeirProperties settings = components.settings;
    // The reconciler pauses and scales the listener containers. After `reset` it waits for the
    // control state, and from `open` on it controls them.
    components.reconciler.reset();
    if (settings.obey() != Obey.NEVER) {
      // The observer ends the quiet once it has found the control topic.
      components.instanceContext.quiet().begin();
      loops.add(new ControlFollower(components.instanceContext, controlObserver).start());
    }
    loops.addAll(host.start(mayRegister));
    // An unreadable retry topic must not keep the instance from sending heartbeats.
    registerTimeout.thenRun(mayRegister::countDown);
    registerTimeout.completeOnTimeout(
        null, settings.controlTimeout().toMillis(), TimeUnit.MILLISECONDS);
    try {
      if (components.reconciler.isWaiting() && !components.reconciler.all().isEmpty()) {
        controlObserver.awaitFirstAnswer(STARTUP_TIMEOUT);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    components.reconciler.open();
    reporter.start();
  }

  /** Shuts down. Heartbeats continue until the consumers have committed and left. */
  void stop() {
    Deadline deadline = Deadline.in(components.settings.shutdownTimeout());
    registerTimeout.cancel(false);
    components.reconciler.beginStop();
    try {
      try {
        components.reconciler.close(deadline);
        host.drain(deadline);
      } finally {
        loops.forEach(Loop::stop);
        reporter.sendFinalHeartbeat();
      }
      Deadline joinDeadline = Deadline.in(Duration.ofSeconds(1));
      for (Loop loop : loops) {
        loop.join(joinDeadline);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      components.instanceContext.quiet().end();
    }
  }
}
