package weir.spring.listeners;

import java.util.concurrent.atomic.AtomicLong;
import org.springframework.kafka.listener.MessageListenerContainer;

/** One consumer of a container. Only its own thread writes here. */
final class Seat {
  final MessageListenerContainer child;
  final PollState pollState;

  /** Whether work that the listener has handed to other threads was unfinished at the last poll. */
  volatile boolean hasAsyncWork;

  /** The pause, by its number, in which it was last seen to poll with nothing to fetch. */
  volatile long restingIn = -1;

  /** The pause for which its poll was last cut short. */
  long wokenIn = -1;

  private final AtomicLong processed = new AtomicLong();
  private boolean busy;
  private long busySince;
  private long busyNanos;

  Seat(MessageListenerContainer child) {
    this.child = child;
    pollState = new PollState(child);
  }

  /** For its own thread, which needs no lock to read what it wrote. */
  boolean isBusy() {
    return busy;
  }

  /** Time is taken once for the records of a poll, and not for each. */
  synchronized void beginBurst() {
    busy = true;
    busySince = System.nanoTime();
    restingIn = -1;
  }

  synchronized void endBurst() {
    busyNanos = busyNanos();
    busy = false;
  }

  void count(int records) {
    processed.setRelease(processed.getPlain() + records);
  }

  long processed() {
    return processed.get();
  }

  synchronized long busyNanos() {
    return busyNanos + (busy ? System.nanoTime() - busySince : 0);
  }
}
