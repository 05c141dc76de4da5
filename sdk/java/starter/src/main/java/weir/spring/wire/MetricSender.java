package weir.spring.wire;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Sends business metrics from a thread of its own, since Kafka's producer can block its caller. */
public final class MetricSender {
  private static final Logger log = LoggerFactory.getLogger(MetricSender.class);
  private static final int BUFFER_BYTES = 16_000_000;

  /** Each metric counts as at least this size, so that the buffer holds at most 100,000. */
  private static final int MIN_METRIC_BYTES = 160;

  private static final Duration FINAL_FLUSH_TIMEOUT = Duration.ofSeconds(5);
  private static final Map<String, ?> PROPERTIES =
      Map.ofEntries(
          Map.entry("linger.ms", 50),
          Map.entry("batch.size", 65_536),
          Map.entry("compression.type", "lz4"),
          Map.entry("max.block.ms", 120_000),
          // On a new topic, a second batch could overtake a first that was refused, and stall it.
          Map.entry("max.in.flight.requests.per.connection", 1));

  private final InstanceContext instanceContext;
  private final TopicGuard guard;
  private final BlockingQueue<byte[]> waiting = new LinkedBlockingQueue<>();

  /** The room left in the buffer. A metric takes up its room until Kafka has answered. */
  private final Semaphore freeBytes = new Semaphore(BUFFER_BYTES);

  private final AtomicLong dropped = new AtomicLong();
  private volatile boolean closed;
  private Producer<byte[], byte[]> producer;
  private Loop loop;

  /** The metric that has left {@code waiting}, and waits for the topic to exist. */
  private byte[] next;

  public MetricSender(InstanceContext instanceContext) {
    this.instanceContext = instanceContext;
    guard = new TopicGuard(instanceContext, "metrics");
  }

  /** Begins to send. Metrics that came earlier have been buffered. */
  public synchronized void start() {
    if (loop == null) {
      String task = "write to " + instanceContext.topic("metrics");
      // The loop repeats step, waits a second after a failure, and calls dropUnsent at its end.
      loop =
          Loop.start(
              "metrics",
              task,
              Duration.ofSeconds(1),
              instanceContext.quiet().cover(this::step),
              this::dropUnsent);
    }
  }

  /** Buffers a metric, or drops it if the buffer is full. It never waits. */
  public void offer(byte[] metric) {
    if (closed) {
      drop(1, "the application has shut down");
    } else if (freeBytes.tryAcquire(cost(metric))) {
      waiting.add(metric);
    } else {
      drop(1, "the buffer is full");
    }
  }

  /** Counts lost metrics, and logs the 1st, 2nd, 4th, 8th and so on. */
  public void drop(long count, String cause) {
    long total = dropped.addAndGet(count);
    if (Long.highestOneBit(total) != Long.highestOneBit(total - count)) {
      log.warn("{} business metrics dropped so far, the last because: {}", total, cause);
    }
  }

  public long dropped() {
    return dropped.get();
  }

  /** Gives what is buffered a few seconds, and counts the rest as dropped. */
  public synchronized void close() throws InterruptedException {
    closed = true;
    if (loop != null) {
      try {
        freeBytes.tryAcquire(BUFFER_BYTES, FINAL_FLUSH_TIMEOUT.toMillis(), TimeUnit.MILLISECONDS);
      } finally {
        loop.stop();
      }
      loop.join(Deadline.in(Duration.ofSeconds(1)));
    }
  }

  private void step(Loop current) throws InterruptedException {
    if (next == null) {
      next = waiting.take();
    }
    if (producer == null) {
      // A producer would have the broker create a missing topic, with the wrong settings.
      guard.requireExists(instanceContext.topic("metrics"), Deadline.in(Reader.REQUEST_TIMEOUT));
    }
    byte[] metric = next;
    next = null;
    int cost = cost(metric);
    try {
      if (producer == null) {
        producer =
            instanceContext.writing().get().writer(instanceContext.clientId("metrics"), PROPERTIES);
      }
      var record = new ProducerRecord<byte[], byte[]>(instanceContext.topic("metrics"), metric);
      producer.send(record, (written, fault) -> onCompletion(cost, fault));
      current.succeeded();
    } catch (RuntimeException fault) {
      // An exception from send, unlike one passed to the callback, means that the producer is dead.
      onCompletion(cost, fault);
      closeProducer();
      throw fault;
    }
  }

  private void onCompletion(int cost, Exception fault) {
    if (fault != null) {
      drop(1, fault.toString());
    }
    freeBytes.release(cost);
  }

  private void dropUnsent() {
    drop(waiting.size() + (next == null ? 0 : 1), "Kafka had not taken them at shutdown");
    waiting.clear();
    closeProducer();
    guard.close();
  }

  private void closeProducer() {
    Producer<byte[], byte[]> old = producer;
    producer = null;
    if (old != null) {
      old.close(Duration.ZERO);
    }
  }

  private static int cost(byte[] metric) {
    return Math.max(MIN_METRIC_BYTES, metric.length);
  }
}
