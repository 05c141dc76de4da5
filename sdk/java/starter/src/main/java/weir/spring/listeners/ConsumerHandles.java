package weir.spring.listeners;

import java.util.ArrayList;
import java.util.List;

/**
 * The consumers of one listener container, with their total of processed records and busy time. The
 * container's own getters are not used: they take a lock that is held throughout a start, which
 * would delay heartbeats.
 */
final class ConsumerHandles {
  private final ThreadLocal<ConsumerHandle> current = new ThreadLocal<>();
  private final List<ConsumerHandle> handles = new ArrayList<>();
  private long processedByClosed;
  private long failedByClosed;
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
      processedByClosed += handle.processed();
      failedByClosed += handle.failed();
      busyNanosOfClosed += handle.busyNanos();
    }
  }

  synchronized List<ConsumerHandle> all() {
    return List.copyOf(handles);
  }

  synchronized int count() {
    return handles.size();
  }

  synchronized long processed() {
    return processedByClosed + handles.stream().mapToLong(ConsumerHandle::processed).sum();
  }

  synchronized long failed() {
    return failedByClosed + handles.stream().mapToLong(ConsumerHandle::failed).sum();
  }

  synchronized long busyNanos() {
    return busyNanosOfClosed + handles.stream().mapToLong(ConsumerHandle::busyNanos).sum();
  }
}
