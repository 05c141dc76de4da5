package weir.spring.listeners;

import org.apache.kafka.clients.consumer.Consumer;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * Weir's pause of one container. The container has a single flag, which the application may use
 * too, so this remembers whose pause it is.
 *
 * <p>Spring pauses new consumers and new partitions by that flag, which carries a pause through a
 * rebalance and a restart. Its pause of single partitions is lost when they move.
 */
final class Gate {
  private final MessageListenerContainer container;
  private final Seats seats;
  private final Runnable onRest;
  private volatile boolean holding;

  /** Counts the pauses, so that rest in an earlier one is not taken for rest in this one. */
  private volatile long pause;

  private boolean flagIsOurs;

  Gate(MessageListenerContainer container, Seats seats, Runnable onRest) {
    this.container = container;
    this.seats = seats;
    this.onRest = onRest;
  }

  synchronized void hold() {
    if (!holding || !container.isPauseRequested()) {
      flagIsOurs |= !container.isPauseRequested();
      pause++;
      holding = true;
      container.pause();
    }
  }

  /**
   * Resumes each consumer that has come to rest, and says whether that was all. One that has set
   * records aside and is resumed before it has paused its partitions fetches more, at which Spring
   * stops the container for good.
   */
  synchronized boolean release() {
    holding = false;
    if (!flagIsOurs) {
      return true;
    }
    boolean all = true;
    for (Seat seat : seats.all()) {
      if (seat.child.isPauseRequested() && seat.restingIn == pause) {
        seat.child.resume();
      }
      all &= !seat.child.isPauseRequested();
    }
    if (all) {
      container.resume();
      flagIsOurs = false;
    }
    return all;
  }

  synchronized boolean isPausedByOthers() {
    return container.isPauseRequested() && !flagIsOurs;
  }

  /** Whether it holds, and no handler runs or can start. */
  boolean isAtRest() {
    return holding
        && seats.all().stream().allMatch(seat -> seat.restingIn == pause && !seat.hasAsyncWork);
  }

  /** On a new consumer's thread. One that starts paused is at rest from the first. */
  void seat(MessageListenerContainer child) {
    Seat seat = new Seat(child);
    long current = pause;
    if (child.isPauseRequested()) {
      seat.restingIn = current;
    }
    seats.take(seat);
  }

  /** On a consumer's thread: undoes a resume by the application before the next poll. */
  void enforce() {
    if (holding && !container.isPauseRequested()) {
      synchronized (this) {
        if (holding) {
          hold();
        }
      }
    }
  }

  /**
   * On a consumer's thread. Spring's {@code isContainerPaused} would not do: it stays false for a
   * consumer that has no partition.
   */
  void beforePoll(Seat seat, Consumer<?, ?> consumer) {
    seat.hasAsyncWork = seat.pollState.hasUnacknowledgedRecords();
    long current = pause;
    if (seat.restingIn == current || !seat.child.isPauseRequested()) {
      return;
    }
    if (consumer.paused().containsAll(consumer.assignment())) {
      seat.restingIn = current;
      onRest.run();
    } else if (seat.wokenIn != current) {
      // The pause came just after Spring looked for one, and just before it would wake the poll.
      seat.wokenIn = current;
      consumer.wakeup();
    }
  }
}
