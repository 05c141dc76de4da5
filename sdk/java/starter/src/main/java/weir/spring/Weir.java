package weir.spring;

import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ConsumerRecordRecoverer;
import org.springframework.kafka.support.KafkaUtils;
import weir.spring.listeners.ManagedListener;
import weir.spring.wire.Causes;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * The bean through which an application reports business metrics and hands over failed work.
 * Registration, heartbeats, pausing and scaling work without it. Any thread may use it.
 *
 * <p>Failed work is handed over as a dead letter ("letter"), for Weir to retry. The id of a letter
 * is unique within the service: the same content under the same id is one letter.
 */
public final class Weir {
  private static final Logger log = LoggerFactory.getLogger(Weir.class);
  private static final long REFUSAL_BACKOFF_MS = 1_000;

  private final Components components;

  Weir(Components components) {
    this.components = components;
  }

  /** Starts to time a business event. The type is a kind of event, and never an id. */
  public MetricTimer timer(String eventType) {
    return new MetricTimer(components.settings.enabled() ? components.metrics : null, eventType);
  }

  /** Returns how many business metrics were invalid, found the buffer full, or were not sent. */
  public long droppedMetrics() {
    return components.metrics.dropped();
  }

  /** Sets one of up to 100 gauges for Weir's rules. NaN or infinity removes the gauge. */
  public void gauge(String name, double value) {
    components.gauges.set(name, value);
  }

  /** Creates a letter for an HTTP call. Its credentials are removed before it is sent. */
  public Letter failedCall(String id, Call call, Failure failure) {
    // A call is unrepeatable if it is a POST or a PATCH without an idempotency key.
    Json request = call.toJson(components.settings.stripHeaders());
    return new Letter(
        draft(id).put("request", request), failure, call.isUnrepeatable(), this::produce);
  }

  /** Creates a letter for a record that is at hand as bytes. Listeners use {@link #recoverer}. */
  public Letter failedRecord(String id, ConsumerRecord<byte[], byte[]> record, Failure failure) {
    return recordLetter(id, record, null, failure);
  }

  /** Creates a letter for any work that the {@link RetryHandler} can repeat from this JSON. */
  public Letter failedPayload(String id, String json, Failure failure) {
    Json content = draft(id).put("payload", Json.parseValue(json)).require("payload");
    return new Letter(content, failure, false, this::produce);
  }

  /**
   * Returns a recoverer for Spring's {@code DefaultErrorHandler}, which hands a failed record to
   * Weir byte for byte. If the letter is too large or Kafka does not take it, the recoverer logs
   * why and throws. Spring then commits nothing, and delivers the record again.
   */
  public ConsumerRecordRecoverer recoverer() {
    return recoverer(null);
  }

  /** Returns a recoverer whose letters are not retried while the named dependency is down. */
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

  /** Waits, because Spring redelivers at once and a lasting refusal would keep a core busy. */
  private static void backOff() {
    try {
      Thread.sleep(REFUSAL_BACKOFF_MS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void recover(ConsumerRecord<?, ?> seen, Exception fault, String target) {
    requireEnabled();
    // This is the listener that runs on the calling thread, if Weir controls it.
    Optional<ManagedListener> listener = components.listeners.current();
    var connection =
        listener
            .map(ManagedListener::connection)
            .orElseGet(components.connections::ofOtherConsumers);
    // The listener's record has been deserialized, so its bytes are read from Kafka again.
    ConsumerRecord<byte[], byte[]> record = components.fetcher.fetch(connection, seen);
    String group = KafkaUtils.getConsumerGroupId();
    recordLetter(Records.letterId(record, group), record, group, Failure.of(fault))
        .queue(listener.map(found -> found.spec().name()).orElse(null))
        .target(target)
        .send();
  }

  private Letter recordLetter(
      String id, ConsumerRecord<byte[], byte[]> record, String group, Failure failure) {
    return new Letter(
        draft(id).put("record", Records.toJson(record, group)), failure, false, this::produce);
  }

  private Json draft(String id) {
    return new Json()
        .put("id", Limits.name("id", id))
        .put("service", components.instanceContext.service());
  }

  private void produce(String id, byte[] letter) {
    requireEnabled();
    try {
      // With a null id the record's key is the service's name, which keeps its letters in order.
      components.letters.send("dead-letters", null, letter);
    } catch (InterruptedException | ExecutionException | TimeoutException | RuntimeException e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      Throwable cause = Causes.root(e);
      String topic = components.instanceContext.topic("dead-letters");
      throw new UnconfirmedException(
          "Kafka has not confirmed the letter " + id + " for " + topic + ": " + cause, e);
    }
  }

  private void requireEnabled() {
    if (!components.settings.enabled()) {
      throw new UnconfirmedException("No letter is sent while weir.enabled is false", null);
    }
  }
}
