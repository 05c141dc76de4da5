package weir.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.KafkaException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.listeners.Listeners;
import weir.spring.queues.Reconciler;
import weir.spring.wire.BlockingProducer;
import weir.spring.wire.Deadline;
import weir.spring.wire.InstanceContext;
import weir.spring.wire.Json;

/**
 * Runs each of Weir's commands to retry a dead letter on a thread of its own, and reports the
 * result.
 */
final class Retrier {
  private static final Logger log = LoggerFactory.getLogger(Retrier.class);

  /** How many attempts are remembered, so that a duplicate command runs only once. */
  private static final int MAX_SEEN_ATTEMPTS = 10_000;

  /**
   * How long an attempt is remembered after its deadline. A later command with the same id and
   * attempt number is taken to be for a new letter.
   */
  private static final long LINGER_MS = 60_000;

  /** How long an attempt waits for a starting instance to learn whether it is paused. */
  private static final Duration CONTROL_STATE_TIMEOUT = Duration.ofSeconds(3);

  private final InstanceContext instanceContext;

  /** Applies Weir's control records, and so knows whether the instance is paused. */
  private final Reconciler reconciler;

  private final Listeners listeners;
  private final RetryHandler handler;
  private final BlockingProducer sender;
  private final int concurrency;
  private final Semaphore permits;

  /** The recent attempts, oldest first, each with the time from which {@code LINGER_MS} counts. */
  private final Map<String, Long> seen = new LinkedHashMap<>();

  Retrier(
      InstanceContext instanceContext,
      Reconciler reconciler,
      Listeners listeners,
      RetryHandler handler,
      BlockingProducer sender,
      int concurrency) {
    this.instanceContext = instanceContext;
    this.reconciler = reconciler;
    this.listeners = listeners;
    this.handler = handler;
    this.sender = sender;
    this.concurrency = concurrency;
    permits = new Semaphore(concurrency);
  }

  /** Starts the attempt that a record asks for. It blocks at the concurrency limit. */
  void onCommand(ConsumerRecord<byte[], byte[]> record) throws InterruptedException {
    // Weir keys a command as SERVICE/retry/LETTER_ID.
    String keyPrefix = instanceContext.service() + "/retry/";
    if (record.value() == null
        || (record.key() != null && !new String(record.key(), UTF_8).startsWith(keyPrefix))) {
      return;
    }
    try {
      Json command = Json.parse(record.value());
      if (isOurs(command) && isNew(command.require("id", "attempt", "deadline"))) {
        start(command);
      }
    } catch (IllegalArgumentException e) {
      log.warn(
          "Skipped offset {} of {}, which is no retry command: {}",
          record.offset(),
          record.topic(),
          e.getMessage());
    }
  }

  /** Waits until no attempt is under way. */
  void drain(Deadline deadline) throws InterruptedException {
    if (permits.tryAcquire(concurrency, deadline.left().toNanos(), TimeUnit.NANOSECONDS)) {
      permits.release(concurrency);
    }
  }

  private boolean isOurs(Json command) {
    return "retry".equals(command.text("command"))
        && instanceContext.service().equals(command.text("service"))
        && instanceContext.instance().equals(command.text("instance"));
  }

  private boolean isNew(Json command) {
    long now = System.currentTimeMillis();
    String attempt = command.count("attempt") + "/" + command.text("id");
    Long known = seen.put(attempt, Math.max(command.count("deadline"), now));
    if (seen.size() > MAX_SEEN_ATTEMPTS) {
      seen.remove(seen.keySet().iterator().next());
    }
    return known == null || known < now - LINGER_MS;
  }

  private void start(Json command) throws InterruptedException {
    Thread thread = new Thread(() -> run(command), "weir-retry");
    thread.setDaemon(true);
    permits.acquire();
    try {
      thread.start();
    } catch (OutOfMemoryError e) {
      permits.release();
      log.warn("Cannot start a retry, so Weir will count it as failed: {}", e.toString());
    }
  }

  private void run(Json command) {
    String id = command.text("id");
    Long attempt = command.count("attempt");
    try {
      reconciler.awaitState(CONTROL_STATE_TIMEOUT);
      Optional<Failure> failure =
          new Attempt(instanceContext.instance(), reconciler, listeners, handler).run(command);
      Json result =
          new Json()
              .put("id", id)
              .put("service", instanceContext.service())
              .put("attempt", attempt)
              .put("ok", failure.isEmpty());
      if (failure.isPresent()) {
        log.warn("Attempt {} at the letter {} failed: {}", attempt, id, failure.get().getMessage());
        failure.get().addTo(result);
      }
      report(id, result.bytes());
    } catch (Exception e) {
      log.warn(
          "Cannot report attempt {} at the letter {}, so Weir will count it as failed: {}",
          attempt,
          id,
          e.toString());
    } finally {
      permits.release();
    }
  }

  /** Keeps sending to {@code weir.results}, because a lost success makes Weir repeat the work. */
  private void report(String id, byte[] result) throws InterruptedException {
    for (boolean first = true; ; first = false) {
      try {
        sender.send("results", id, result);
        return;
      } catch (ExecutionException | TimeoutException | KafkaException e) {
        if (first) {
          log.warn("Cannot report on the letter {}, and will keep trying: {}", id, e.toString());
        }
        Thread.sleep(1_000);
      }
    }
  }
}
