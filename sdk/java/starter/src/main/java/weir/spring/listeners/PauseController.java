package weir.spring.listeners;

import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * Applies Weir's pause to one container. Spring has a pause flag for the container, and one for
 * each of its consumers. Weir sets only the consumers' flags. The container's is left to the
 * application, so that neither's resume ends the other's pause.
 *
 * <p>A consumer's flag also pauses the partitions that it gets later. Spring's pause of single
 * partitions is left to the application and to the backoffs of retry topics.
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

  /** The consumers whose flag Weir has set, and has yet to clear. */
  private final Set<ConsumerHandle> flagged = ConcurrentHashMap.newKeySet();

  /** The consumers that {@link #pauseWhile} has paused. */
  private final Set<ConsumerHandle> pausedSingly = new HashSet<>();

  PauseController(MessageListenerContainer container, ConsumerHandles handles, Runnable onPaused) {
    this.container = container;
    this.handles = handles;
    this.onPaused = onPaused;
  }

  synchronized void pause() {
    if (!pausedByWeir) {
      pauseNumber++;
      pausedByWeir = true;
    }
    flagged.retainAll(handles.all());
    for (ConsumerHandle handle : handles.all()) {
      setFlag(handle);
      FailedBatch batch = handle.failedBatch;
      if (batch != null) {
        batch.stopRepeats();
      }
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
    flagged.retainAll(handles.all());
    for (ConsumerHandle handle : handles.all()) {
      if (!pausedSingly.contains(handle)
          && (handle.pausedIn == pauseNumber || !handle.child.isPauseRequested())) {
        clearFlag(handle);
      }
    }
    return pausedSingly.containsAll(flagged);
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
        setFlag(handle);
      } else if (pausedSingly.remove(handle) && !pausedByWeir) {
        clearFlag(handle);
      }
    }
    return !pausedSingly.isEmpty();
  }

  private void setFlag(ConsumerHandle handle) {
    if (!handle.child.isPauseRequested()) {
      flagged.add(handle);
      handle.wokenIn = -1;
      handle.child.pause();
    }
  }

  private void clearFlag(ConsumerHandle handle) {
    if (flagged.remove(handle) && !container.isPauseRequested()) {
      handle.child.resume();
      // The application may have paused the container just now.
      if (container.isPauseRequested()) {
        handle.child.pause();
      }
    }
  }

  /** Returns whether Weir's pause is in force, and no handler runs or can start. */
  boolean isFullyPaused() {
    return pausedByWeir
        && handles.all().stream().allMatch(this::hasPaused)
        && !handles.hasOpenFutures();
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
  synchronized void addConsumer(MessageListenerContainer child) {
    ConsumerHandle handle = new ConsumerHandle(child);
    if (pausedByWeir) {
      setFlag(handle);
      handle.pausedIn = pauseNumber;
    }
    handles.add(handle);
  }

  /** Undoes a resume by the application, which clears the consumers' flags too. */
  void enforce(ConsumerHandle handle) {
    if (pausedByWeir && !handle.child.isPauseRequested()) {
      synchronized (this) {
        if (pausedByWeir) {
          setFlag(handle);
        }
      }
    }
  }

  /** Notes, on a consumer's thread, a batch that the error handler is about to get. */
  void onFailedBatch(ConsumerHandle handle, TopicPartition anyPartition) {
    afterErrorHandler(handle);
    handle.failedBatch = new FailedBatch(container, handle.child, anyPartition);
    if (pausedByWeir) {
      handle.failedBatch.stopRepeats();
    }
  }

  void afterErrorHandler(ConsumerHandle handle) {
    if (handle.failedBatch != null) {
      handle.failedBatch.end();
      handle.failedBatch = null;
    }
  }

  /**
   * Notes, on a consumer's thread after each poll, what the application has paused on the {@code
   * Consumer} itself. It pauses that again once Spring has resumed all partitions for Weir.
   */
  void keepDirectPauses(ConsumerHandle handle, Consumer<?, ?> consumer) {
    Set<TopicPartition> direct = handle.pausedDirectly;
    if (handle.pollState.isPaused()) {
      direct.retainAll(consumer.paused());
      return;
    }
    if (handle.mustPauseDirectlyAgain) {
      handle.mustPauseDirectlyAgain = false;
      direct.retainAll(consumer.assignment());
      consumer.pause(direct);
    }
    direct.clear();
    direct.addAll(consumer.paused());
    handle.pollState.removePausedBySpring(direct);
  }

  /**
   * Notes, on a consumer's thread, whether the consumer has paused all its partitions. Spring's
   * {@code isContainerPaused} is no substitute: it stays false for a consumer without partitions.
   */
  void beforePoll(ConsumerHandle handle, Consumer<?, ?> consumer) {
    // A future that fails leaves its record to the error handler, so the futures are read first.
    handle.hasAsyncWork = handles.hasOpenFutures() || handle.pollState.hasUnfinishedRecords();
    enforce(handle);
    final long current = pauseNumber;
    if (!handle.child.isPauseRequested()) {
      return;
    }
    if (flagged.contains(handle) && handle.pollState.isPaused()) {
      handle.mustPauseDirectlyAgain = true;
      // The application may have resumed partitions on the Consumer itself.
      consumer.pause(consumer.assignment());
    }
    if (pausedByWeir) {
      // Spring would pass these on at once if the application resumed the container.
      handle.pollState.putBackRecordsSetAside(consumer);
    }
    if (!consumer.paused().containsAll(consumer.assignment())) {
      if (handle.wokenIn != current) {
        // The pause came after Spring checked for one, and too early for Spring to wake the poll.
        handle.wokenIn = current;
        consumer.wakeup();
      }
    } else if (handle.pausedIn != current) {
      handle.pausedIn = current;
      onPaused.run();
    }
  }
}
