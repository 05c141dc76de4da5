package weir.spring.listeners;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * The consumers of one listener container, with their total of processed records and busy time. The
 * container's own getters are not used: they take a lock that is held throughout a start, which
 * would delay heartbeats.
 */
final class ConsumerHandles {
  private final ThreadLocal<ConsumerHandle> current = new ThreadLocal<>();
  private final List<ConsumerHandle> handles = new ArrayList<>();
  // These count the records of closed consumers, and those whose futures have ended.
  private long processedElsewhere;
  private long failedElsewhere;
  private volatile int openFutures;
  private long busyNanosOfClosed;

  /** Returns the handle of the calling thread's consumer, or null. */
  ConsumerHandle current() {
    return current.get();
  }

  synchronized void add(ConsumerHandle handle) {
    current.set(handle);
    handles.add(handle);
  }

  synchronized void removeCurrent() {
    ConsumerHandle handle = current.get();
    current.remove();
    if (handles.remove(handle)) {
      processedElsewhere += handle.processed();
      failedElsewhere += handle.failed();
      busyNanosOfClosed += handle.busyNanos();
    }
  }

  /** Counts the records of the calling consumer's call once the future that it returned ends. */
  void watch(CompletableFuture<?> future) {
    ConsumerHandle handle = current();
    int records = handle == null ? 0 : handle.defer();
    synchronized (this) {
      openFutures++;
    }
    future.whenComplete((result, fault) -> endFuture(records, fault == null));
  }

  private synchronized void endFuture(int records, boolean succeeded) {
    processedElsewhere += succeeded ? records : 0;
    failedElsewhere += succeeded ? 0 : records;
    openFutures--;
  }

  boolean hasOpenFutures() {
    return openFutures > 0;
  }

  synchronized List<ConsumerHandle> all() {
    return List.copyOf(handles);
  }

  synchronized int count() {
    return handles.size();
  }

  synchronized long processed() {
    return processedElsewhere + handles.stream().mapToLong(ConsumerHandle::processed).sum();
  }

  synchronized long failed() {
    return failedElsewhere + handles.stream().mapToLong(ConsumerHandle::failed).sum();
  }

  synchronized long busyNanos() {
    return busyNanosOfClosed + handles.stream().mapToLong(ConsumerHandle::busyNanos).sum();
  }
}
