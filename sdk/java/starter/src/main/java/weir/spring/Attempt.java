package weir.spring;

import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import weir.spring.listeners.Board;
import weir.spring.listeners.Listener;
import weir.spring.listeners.Redelivery;
import weir.spring.wire.Json;

/** Makes one attempt on the calling thread, or finds why it cannot be made. */
final class Attempt {
  private final String instance;
  private final Board board;
  private final RetryHandler handler;
  private final Thread thread = Thread.currentThread();
  private boolean ended;
  private boolean overdue;

  /** The handler may be null. */
  Attempt(String instance, Board board, RetryHandler handler) {
    this.instance = instance;
    this.board = board;
    this.handler = handler;
  }

  /** Empty if it succeeded. */
  Optional<Failure> run(Json command) {
    Retry retry;
    String named;
    Optional<Listener> listener = Optional.empty();
    try {
      retry = Retry.fromJson(command);
      Json letter = command.object("letter");
      named = letter.text("queue");
      if (retry.record() != null) {
        Json record = letter.object("record");
        listener =
            board
                .find(named, record.text("topic"), record.text("group"))
                .filter(Redelivery::isPossible);
      }
    } catch (IllegalArgumentException e) {
      return refusal("UnreadableLetter", "cannot read the letter: " + e.getMessage());
    }
    if (retry.deadline().isBefore(Instant.now())) {
      return refusal(
          "NotStarted", "came to it after its deadline: it is busy, or its clock is ahead");
    }
    if (listener.filter(Listener::isHeldByApplication).isPresent()) {
      return refusal("NotStarted", "has stopped or paused that listener");
    }
    String queue = listener.map(found -> found.spec().name()).orElse(named);
    Optional<String> state = board.admit(queue, listener.isPresent());
    if (state.isPresent()) {
      return refusal("NotStarted", state.get());
    }
    if (listener.isPresent()) {
      Listener found = listener.get();
      try {
        return inTime(again -> Redelivery.run(found, again.record()), retry);
      } finally {
        board.dismiss(queue);
      }
    }
    return handler == null
        ? refusal("NoRetryHandler", "has no handler for this letter: give it a RetryHandler bean")
        : inTime(handler, retry);
  }

  /** Code that ignores the interrupt runs on, and its success still ends the letter. */
  private Optional<Failure> inTime(RetryHandler code, Retry retry) {
    long left = Duration.between(Instant.now(), retry.deadline()).toMillis();
    CompletableFuture<Void> alarm =
        new CompletableFuture<Void>().completeOnTimeout(null, left, TimeUnit.MILLISECONDS);
    alarm.thenRun(this::interrupt);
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
      alarm.cancel(false);
    }
  }

  private synchronized void interrupt() {
    if (!ended) {
      overdue = true;
      thread.interrupt();
    }
  }

  /** Says whether it was interrupted, and keeps that from reaching the report. */
  private synchronized boolean end() {
    ended = true;
    Thread.interrupted();
    return overdue;
  }

  private Optional<Failure> refusal(String kind, String why) {
    return Optional.of(Failure.unsent(instance + " " + why).exception(kind));
  }
}
