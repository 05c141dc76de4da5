package weir.spring;

import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import weir.spring.listeners.Listeners;
import weir.spring.listeners.ManagedListener;
import weir.spring.listeners.Redelivery;
import weir.spring.queues.Reconciler;
import weir.spring.wire.Json;

/**
 * Makes one attempt to retry a dead letter on the calling thread, unless this instance must refuse
 * it. A Kafka record goes back to its listener if possible, and all else to the {@link
 * RetryHandler}.
 */
final class Attempt {
  private final String instance;
  // The reconciler applies Weir's control records to the listeners.
  private final Reconciler reconciler;
  private final Listeners listeners;
  private final RetryHandler handler;
  private final Thread thread = Thread.currentThread();
  private boolean ended;
  private boolean overdue;

  /** Creates an attempt. The handler is null if the application has no such bean. */
  Attempt(String instance, Reconciler reconciler, Listeners listeners, RetryHandler handler) {
    this.listeners = listeners;
    this.instance = instance;
    this.reconciler = reconciler;
    this.handler = handler;
  }

  /** Runs the attempt, and returns its failure, or nothing if it succeeded. */
  Optional<Failure> run(Json command) throws InterruptedException {
    Retry retry;
    String namedQueue;
    Optional<ManagedListener> listener = Optional.empty();
    try {
      retry = Retry.fromJson(command);
      Json letter = command.object("letter");
      namedQueue = letter.text("queue");
      if (retry.record() != null) {
        Json record = letter.object("record");
        listener =
            listeners
                .find(namedQueue, record.text("topic"), record.text("group"))
                .filter(Redelivery::isPossible);
      }
    } catch (IllegalArgumentException e) {
      return refusal("UnreadableLetter", "cannot read the letter: " + e.getMessage());
    }
    if (retry.deadline().isBefore(Instant.now())
        || (listener.isPresent() && !listener.get().turn().takeForRetry(retry.deadline()))) {
      return refusal(
          "NotStarted", "came to it after its deadline: it is busy, or its clock is ahead");
    }
    try {
      return runInTurn(retry, listener, namedQueue);
    } finally {
      listener.ifPresent(found -> found.turn().end());
    }
  }

  private Optional<Failure> runInTurn(
      Retry retry, Optional<ManagedListener> listener, String namedQueue) {
    if (listener.filter(ManagedListener::isStoppedByApplication).isPresent()) {
      return refusal("NotStarted", "has stopped or paused that listener");
    }
    String queue = listener.map(found -> found.spec().name()).orElse(namedQueue);
    // This refuses the retry if the queue is paused, or the instance is starting or stopping.
    Optional<String> whyNot = reconciler.beginRetry(queue, listener.isPresent());
    if (whyNot.isPresent()) {
      return refusal("NotStarted", whyNot.get());
    }
    if (listener.isPresent()) {
      // A pause of the queue is not confirmed to Weir until `endRetry`.
      ManagedListener found = listener.get();
      try {
        return runWithDeadline(again -> Redelivery.run(found, again.record()), retry);
      } finally {
        reconciler.endRetry(queue);
      }
    }
    return handler == null
        ? refusal("NoRetryHandler", "has no handler for this letter: give it a RetryHandler bean")
        : runWithDeadline(handler, retry);
  }

  /**
   * Runs the handler, and interrupts it at the deadline. A handler that ignores the interrupt runs
   * on, and if it succeeds, the attempt is still reported as a success.
   */
  private Optional<Failure> runWithDeadline(RetryHandler code, Retry retry) {
    long left = Duration.between(Instant.now(), retry.deadline()).toMillis();
    CompletableFuture<Void> timer =
        new CompletableFuture<Void>().completeOnTimeout(null, left, TimeUnit.MILLISECONDS);
    timer.thenRun(this::interrupt);
    try {
      code.retry(retry);
      return Optional.empty();
    } catch (Throwable thrown) {
      return Optional.of(
          end()
              ? Failure.noAnswer("the handler did not end by the attempt's deadline")
                  .exception("Timeout")
              : Failure.of(thrown));
    } finally {
      end();
      timer.cancel(false);
    }
  }

  private synchronized void interrupt() {
    if (!ended) {
      overdue = true;
      thread.interrupt();
    }
  }

  /**
   * Ends the attempt, and returns whether it was interrupted. The interrupt flag is cleared, so
   * that it cannot abort the sending of the result.
   */
  private synchronized boolean end() {
    ended = true;
    Thread.interrupted();
    return overdue;
  }

  /** Returns the failure of an attempt that did not start, and so had no effect. */
  private Optional<Failure> refusal(String kind, String why) {
    // Weir's protocol defines the values of `kind`.
    return Optional.of(Failure.unsent(instance + " " + why).exception(kind));
  }
}
