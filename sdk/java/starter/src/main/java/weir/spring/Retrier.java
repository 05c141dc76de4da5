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
import weir.spring.listeners.Board;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Link;
import weir.spring.wire.Sender;

/** Gives each of Weir's retry commands for this instance a thread, and reports how it went. */
final class Retrier {
  private static final Logger log = LoggerFactory.getLogger(Retrier.class);

  /** How many attempts are known, so that a command that comes twice is run once. */
  private static final int REMEMBERED = 10_000;

  /** After this time past its deadline, the same id and number are another letter's. */
  private static final long LINGER_MS = 60_000;

  /** A command can overtake the control state while the instance starts. */
  private static final Duration STATE_WAIT = Duration.ofSeconds(3);

  private final Link link;
  private final Board board;
  private final RetryHandler handler;
  private final Sender sender;
  private final int concurrency;
  private final Semaphore slots;

  /** Each attempt with the time from which it lingers, oldest first. */
  private final Map<String, Long> seen = new LinkedHashMap<>();

  Retrier(Link link, Board board, RetryHandler handler, Sender sender, int concurrency) {
    this.link = link;
    this.board = board;
    this.handler = handler;
    this.sender = sender;
    this.concurrency = concurrency;
    slots = new Semaphore(concurrency);
  }

  /** Waits while every slot is taken. */
  void take(ConsumerRecord<byte[], byte[]> record) throws InterruptedException {
    String ourKeys = link.service() + "/retry/";
    if (record.value() == null
        || (record.key() != null && !new String(record.key(), UTF_8).startsWith(ourKeys))) {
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
    if (slots.tryAcquire(concurrency, deadline.left().toNanos(), TimeUnit.NANOSECONDS)) {
      slots.release(concurrency);
    }
  }

  private boolean isOurs(Json command) {
    return "retry".equals(command.text("command"))
        && link.service().equals(command.text("service"))
        && link.instance().equals(command.text("instance"));
  }

  private boolean isNew(Json command) {
    long now = System.currentTimeMillis();
    String attempt = command.count("attempt") + "/" + command.text("id");
    Long known = seen.put(attempt, Math.max(command.count("deadline"), now));
    if (seen.size() > REMEMBERED) {
      seen.remove(seen.keySet().iterator().next());
    }
    return known == null || known < now - LINGER_MS;
  }

  private void start(Json command) throws InterruptedException {
    Thread thread = new Thread(() -> run(command), "weir-retry");
    thread.setDaemon(true);
    slots.acquire();
    try {
      thread.start();
    } catch (OutOfMemoryError e) {
      slots.release();
      log.warn("Cannot start a retry, so Weir will count it as failed: {}", e.toString());
    }
  }

  private void run(Json command) {
    String id = command.text("id");
    Long attempt = command.count("attempt");
    try {
      board.awaitState(STATE_WAIT);
      Optional<Failure> failure = new Attempt(link.instance(), board, handler).run(command);
      Json result =
          new Json()
              .put("id", id)
              .put("service", link.service())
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
      slots.release();
    }
  }

  /** Sends until Kafka has it or the application shuts down: a lost success is done twice. */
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
