package weir.spring.listeners;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;

/**
 * Lets a container's only consumer and Weir's retries of its records take turns at the listener,
 * which need not be thread-safe. With several consumers, nobody waits.
 */
public final class Turn {
  private final ConcurrentMessageListenerContainer<?, ?> container;
  private final ReentrantLock lock = new ReentrantLock(true);

  Turn(ConcurrentMessageListenerContainer<?, ?> container) {
    this.container = container;
  }

  /** Waits for the consumer's turn, which lasts from record to record until a retry asks for it. */
  void takeForConsumer() {
    if (lock.hasQueuedThreads()) {
      end();
    }
    if (container.getConcurrency() == 1 && !lock.isHeldByCurrentThread()) {
      lock.lock();
    }
  }

  /** Waits for a retry's turn, and returns whether it came by the deadline. */
  public boolean takeForRetry(Instant deadline) throws InterruptedException {
    long left = Duration.between(Instant.now(), deadline).toMillis();
    return container.getConcurrency() > 1 || lock.tryLock(left, TimeUnit.MILLISECONDS);
  }

  /** Ends the calling thread's turn, if it has one. */
  public void end() {
    if (lock.isHeldByCurrentThread()) {
      lock.unlock();
    }
  }
}
