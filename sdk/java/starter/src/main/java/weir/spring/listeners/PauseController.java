package weir.spring.listeners;

import java.util.HashSet;
import java.util.Set;
import java.util.function.Predicate;
import org.apache.kafka.clients.consumer.Consumer;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * Applies Weir's pause to one container. The container has a single pause flag, which the
 * application may use too, so this class remembers who set it.
 *
 * <p>Spring pauses new consumers and new partitions by that flag, which carries a pause through a
 * rebalance and a restart. Spring's pause of single partitions is not used, because it is lost when
 * they move.
 */
final class PauseController {
  private final MessageListenerContainer container;
  // Each consumer has a handle. Its `child` is Spring's container for that one consumer, and
  // `pausedIn` is the number of the pause in which it was last seen with all partitions paused.
  private final ConsumerHandles handles;
  private final Runnable onPaused;
  private volatile boolean pausedByWeir;

  /** Numbers the pauses, so that a consumer that stopped for an earlier one does not count. */
  private volatile long pauseNumber;

  /** Whether Weir, and not the application, set the container's pause flag. */
  private boolean flagIsOurs;

  /** The consumers that {@link #pauseWhile} has paused. */
  private final Set<ConsumerHandle> pausedSingly = new HashSet<>();

  PauseController(MessageListenerContainer container, ConsumerHandles handles, Runnable onPaused) {
    this.container = container;
    this.handles = handles;
    this.onPaused = onPaused;
  }

  synchronized void pause() {
    if (!pausedByWeir || !container.isPauseRequested()) {
      flagIsOurs |= !container.isPauseRequested();
      pauseNumber++;
      pausedByWeir = true;
      container.pause();
    }
  }

  /**
   * Resumes each consumer that has paused its partitions, and returns whether all have resumed.
   *
   * <p>The others must wait. With Spring's {@code pauseImmediate}, a pause sets the unprocessed
   * records of a poll aside. If such a consumer is resumed before it has paused its partitions, it
   * fetches more, and Spring then stops the container permanently.
   */
  synchronized boolean resume() {
    pausedByWeir = false;
    if (!flagIsOurs) {
      return true;
    }
    boolean all = true;
    for (ConsumerHandle handle : handles.all()) {
      if (handle.child.isPauseRequested() && handle.pausedIn == pauseNumber) {
        handle.child.resume();
      }
      all &= !handle.child.isPauseRequested();
    }
    if (all) {
      container.resume();
      flagIsOurs = false;
    }
    return all;
  }

  /**
   * Pauses the consumers that meet the condition, and resumes those that no longer do, unless the
   * whole container is paused. It returns whether any meets it.
   */
  synchronized boolean pauseWhile(Predicate<ConsumerHandle> condition) {
    pausedSingly.retainAll(handles.all());
    for (ConsumerHandle handle : handles.all()) {
      if (condition.test(handle)) {
        pausedSingly.add(handle);
        if (!handle.child.isPauseRequested()) {
          handle.child.pause();
        }
      } else if (pausedSingly.remove(handle) && !container.isPauseRequested()) {
        handle.child.resume();
        // The application may have paused the container just now.
        if (container.isPauseRequested()) {
          handle.child.pause();
        }
      }
    }
    return !pausedSingly.isEmpty();
  }

  synchronized boolean isPausedByOthers() {
    return container.isPauseRequested() && !flagIsOurs;
  }

  /** Returns whether Weir's pause is in force, and no handler runs or can start. */
  boolean isFullyPaused() {
    return pausedByWeir && handles.all().stream().allMatch(this::hasPaused);
  }

  /**
   * Returns whether each consumer has paused, or is stuck at a failed record. Such a record is
   * never acknowledged, so Spring may count it as unfinished work for ever.
   */
  boolean isPausedOrStuck() {
    return handles.all().stream().allMatch(handle -> hasPaused(handle) || handle.isStuck());
  }

  private boolean hasPaused(ConsumerHandle handle) {
    return handle.pausedIn == pauseNumber && !handle.hasAsyncWork;
  }

  /** Adds a consumer, on its own thread. One that starts paused counts as paused at once. */
  void addConsumer(MessageListenerContainer child) {
    ConsumerHandle handle = new ConsumerHandle(child);
    long current = pauseNumber;
    if (child.isPauseRequested()) {
      handle.pausedIn = current;
    }
    handles.add(handle);
  }

  /** Undoes a resume by the application. It runs on a consumer's thread before the next poll. */
  void enforce() {
    if (pausedByWeir && !container.isPauseRequested()) {
      synchronized (this) {
        if (pausedByWeir) {
          pause();
        }
      }
    }
  }

  /**
   * Notes, on a consumer's thread, whether the consumer has paused all its partitions. Spring's
   * {@code isContainerPaused} is no substitute: it stays false for a consumer without partitions.
   */
  void beforePoll(ConsumerHandle handle, Consumer<?, ?> consumer) {
    handle.hasAsyncWork = handle.pollState.hasUnacknowledgedRecords();
    long current = pauseNumber;
    if (handle.pausedIn == current || !handle.child.isPauseRequested()) {
      return;
    }
    if (consumer.paused().containsAll(consumer.assignment())) {
      handle.pausedIn = current;
      onPaused.run();
    } else if (handle.wokenIn != current) {
      // The pause came after Spring checked for one, and too early for Spring to wake the poll.
      handle.wokenIn = current;
      consumer.wakeup();
    }
  }
}
