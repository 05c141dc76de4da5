package weir.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.context.ApplicationContext;
import weir.spring.WeirProperties.Obey;
import weir.spring.wire.CommandReader;
import weir.spring.wire.ControlFollower;
import weir.spring.wire.Deadline;
import weir.spring.wire.Loop;

/** The threads that talk to Weir, from one start of the application context to its stop. */
final class Session {
  private static final Logger log = LoggerFactory.getLogger(Session.class);

  /**
   * How long start-up waits for the control state. If that comes in time, Spring starts the
   * containers as it always does, and a bad one fails the start as it always did.
   */
  private static final Duration START_UP_WAIT = Duration.ofSeconds(3);

  private final Parts parts;
  private final ApplicationContext context;
  private final CountDownLatch announce = new CountDownLatch(1);
  private final CompletableFuture<Void> patience = new CompletableFuture<>();
  private final List<Loop> loops = new ArrayList<>();
  private final ControlWatch watch;
  private final Retrier retrier;
  private final Reporter reporter;

  Session(Parts parts, ApplicationContext context) {
    this.parts = parts;
    this.context = context;
    RetryHandler handler = context.getBeanProvider(RetryHandler.class).getIfAvailable();
    retrier =
        new Retrier(
            parts.link, parts.board, handler, parts.letters, parts.settings.retryConcurrency());
    reporter = new Reporter(parts, context, announce);
    watch = new ControlWatch(parts);
  }

  void start() {
    WeirProperties settings = parts.settings;
    parts.board.reset();
    parts.metrics.start();
    if (settings.obey() != Obey.NEVER) {
      loops.add(new ControlFollower(parts.link, watch).start());
    }
    loops.add(
        new CommandReader(
                parts.link,
                settings.controlTopic(),
                announce,
                retrier::take,
                cause -> parts.problems.set(Problems.Source.RETRIES, cause))
            .start());
    if (settings.reportHealth()) {
      parts.health.start(context).ifPresent(loops::add);
    }
    // A retry topic whose end cannot be found must not keep the instance from beating.
    patience.thenRun(announce::countDown);
    patience.completeOnTimeout(null, settings.controlTimeout().toMillis(), TimeUnit.MILLISECONDS);
    try {
      if (parts.board.isWaiting() && !parts.board.all().isEmpty()) {
        watch.awaitFirstAnswer(START_UP_WAIT);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    parts.board.open();
    reporter.start();
  }

  /** Beats on until the handlers have ended and the consumers have committed and left. */
  void stop() {
    Deadline deadline = Deadline.in(parts.settings.shutdownTimeout());
    patience.cancel(false);
    parts.board.beginStop();
    try {
      try {
        parts.board.close(deadline);
        retrier.drain(deadline);
      } finally {
        loops.forEach(Loop::stop);
        reporter.takeLeave();
      }
      Deadline tidy = Deadline.in(Duration.ofSeconds(1));
      for (Loop loop : loops) {
        loop.join(tidy);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
