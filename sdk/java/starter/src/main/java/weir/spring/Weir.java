package weir.spring;

import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.kafka.listener.ConsumerRecordRecoverer;
import org.springframework.kafka.support.KafkaUtils;
import weir.spring.listeners.Listener;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * The bean through which an application reports business metrics and hands over what has failed. To
 * register, beat and obey it needs none of this. Any thread may use it.
 *
 * <p>The id of a letter is unique within the service: the same content under the same id is one
 * letter.
 */
public final class Weir {
  private static final Logger log = LoggerFactory.getLogger(Weir.class);
  private static final long REFUSAL_BACKOFF_MS = 1_000;

  private final Parts parts;

  Weir(Parts parts) {
    this.parts = parts;
  }

  /** Starts to time a business event. The type is a kind of event, and never an id. */
  public MetricTimer timer(String eventType) {
    return new MetricTimer(parts.settings.enabled() ? parts.metrics : null, eventType);
  }

  /** How many business metrics were invalid, found the buffer full, or never reached Kafka. */
  public long droppedMetrics() {
    return parts.metrics.dropped();
  }

  /** Sets a number for Weir's rules, of which it takes 100. NaN or infinity removes it. */
  public void gauge(String name, double value) {
    parts.gauges.set(name, value);
  }

  /** A letter for an HTTP call. It loses its credentials before it leaves the process. */
  public Letter failedCall(String id, Call call, Failure failure) {
    Json request = call.toJson(parts.settings.stripHeaders());
    return new Letter(
        draft(id).put("request", request), failure, call.isUnrepeatable(), this::post);
  }

  /** A letter for a record that the application has as bytes. Listeners use {@link #recoverer}. */
  public Letter failedRecord(String id, ConsumerRecord<byte[], byte[]> record, Failure failure) {
    return recordLetter(id, record, null, failure);
  }

  /** A letter for any work that the {@link RetryHandler} can do again from this JSON text. */
  public Letter failedPayload(String id, String json, Failure failure) {
    Json content = draft(id).put("payload", Json.parseValue(json)).require("payload");
    return new Letter(content, failure, false, this::post);
  }

  /**
   * For Spring's {@code DefaultErrorHandler}: hands a record on which it gives up to Weir, byte for
   * byte. If the letter is too large or Kafka does not take it, it logs why and throws. Spring then
   * commits nothing, and delivers the record again.
   */
  public ConsumerRecordRecoverer recoverer() {
    return recoverer(null);
  }

  /** The same, for letters that wait while the dependency of this name is down. */
  public ConsumerRecordRecoverer recoverer(String target) {
    String checked = target == null ? null : Limits.name("target", target);
    return (record, fault) -> {
      try {
        recover(record, fault, checked);
      } catch (RuntimeException refusal) {
        log.error(
            "Cannot hand over offset {} of {}-{}, so it is not committed and will come again: {}",
            record.offset(),
            record.topic(),
            record.partition(),
            refusal.getMessage());
        backOff();
        throw refusal;
      }
    };
  }

  /** Spring delivers the record again at once, and a refusal that lasts would keep a core busy. */
  private static void backOff() {
    try {
      Thread.sleep(REFUSAL_BACKOFF_MS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void recover(ConsumerRecord<?, ?> seen, Exception fault, String target) {
    requireEnabled();
    Optional<Listener> listener = parts.board.current();
    var connection =
        listener.map(Listener::connection).orElseGet(parts.connections::ofOtherConsumers);
    ConsumerRecord<byte[], byte[]> record = parts.fetcher.fetch(connection, seen);
    String group = KafkaUtils.getConsumerGroupId();
    recordLetter(Records.letterId(record, group), record, group, Failure.of(fault))
        .queue(listener.map(found -> found.spec().name()).orElse(null))
        .target(target)
        .send();
  }

  private Letter recordLetter(
      String id, ConsumerRecord<byte[], byte[]> record, String group, Failure failure) {
    return new Letter(
        draft(id).put("record", Records.toJson(record, group)), failure, false, this::post);
  }

  private Json draft(String id) {
    return new Json().put("id", Limits.name("id", id)).put("service", parts.link.service());
  }

  private void post(String id, byte[] letter) {
    requireEnabled();
    try {
      // One key keeps a service's letters in their order.
      parts.letters.send("dead-letters", null, letter);
    } catch (InterruptedException | ExecutionException | TimeoutException | RuntimeException e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      Throwable cause = NestedExceptionUtils.getMostSpecificCause(e);
      String topic = parts.link.topic("dead-letters");
      throw new UnconfirmedException(
          "Kafka has not confirmed the letter " + id + " for " + topic + ": " + cause, e);
    }
  }

  private void requireEnabled() {
    if (!parts.settings.enabled()) {
      throw new UnconfirmedException("No letter is sent while weir.enabled is false", null);
    }
  }
}
