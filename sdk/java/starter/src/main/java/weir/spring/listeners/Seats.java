package weir.spring.listeners;

import java.util.ArrayList;
import java.util.List;

/**
 * The consumers of one container, and what they have done. The container's own getters take a lock
 * that is held throughout a start, for which a heartbeat must not wait.
 */
final class Seats {
  private final ThreadLocal<Seat> current = new ThreadLocal<>();
  private final List<Seat> taken = new ArrayList<>();
  private long processedByLeavers;
  private long busyNanosOfLeavers;

  /** The seat of the calling thread, or null. */
  Seat current() {
    return current.get();
  }

  synchronized void take(Seat seat) {
    current.set(seat);
    taken.add(seat);
  }

  synchronized void leave() {
    Seat seat = current.get();
    current.remove();
    if (taken.remove(seat)) {
      processedByLeavers += seat.processed();
      busyNanosOfLeavers += seat.busyNanos();
    }
  }

  synchronized List<Seat> all() {
    return List.copyOf(taken);
  }

  synchronized int count() {
    return taken.size();
  }

  synchronized long processed() {
    return processedByLeavers + taken.stream().mapToLong(Seat::processed).sum();
  }

  synchronized long busyNanos() {
    return busyNanosOfLeavers + taken.stream().mapToLong(Seat::busyNanos).sum();
  }
}
