package weir.spring.wire;

import java.time.Duration;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.TimeUnit;

/** Ends one thread's wait early. Signals that come before it waits count as one. */
public final class Signal {
  private final BlockingQueue<Boolean> raised = new ArrayBlockingQueue<>(1);

  public void raise() {
    raised.offer(true);
  }

  public void await(Duration atMost) throws InterruptedException {
    raised.poll(atMost.toNanos(), TimeUnit.NANOSECONDS);
  }
}
