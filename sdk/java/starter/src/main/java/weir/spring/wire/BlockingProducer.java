package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Produces one record for each caller, and blocks until Kafka has it. */
public final class BlockingProducer implements AutoCloseable {
  private final InstanceContext instanceContext;
  private final String role;
  private final Duration timeout;
  private final TopicGuard guard;
  private Producer<byte[], byte[]> producer;
  private boolean closed;

  /**
   * The Kafka producer is created for the first record.
   *
   * @param role what is sent, such as "heartbeats"; it becomes part of the Kafka client id
   */
  public BlockingProducer(InstanceContext instanceContext, String role, Duration timeout) {
    this.instanceContext = instanceContext;
    this.role = role;
    this.timeout = timeout;
    guard = new TopicGuard(instanceContext, role);
  }

  /** Writes to one of Weir's topics within the timeout, under the key SERVICE/ID or SERVICE. */
  public void send(String topic, String id, byte[] value)
      throws InterruptedException, ExecutionException, TimeoutException {
    Deadline deadline = Deadline.in(timeout);
    byte[] key =
        (id == null ? instanceContext.service() : instanceContext.service() + "/" + id)
            .getBytes(UTF_8);
    requireOpen();
    // The producer would make the broker create a missing topic, with the wrong settings.
    guard.requireExists(instanceContext.topic(topic), deadline);
    producer()
        .send(new ProducerRecord<>(instanceContext.topic(topic), key, value))
        .get(deadline.left().toNanos(), TimeUnit.NANOSECONDS);
  }

  @Override
  public synchronized void close() {
    closed = true;
    if (producer != null) {
      producer.close(Duration.ZERO);
    }
    guard.close();
  }

  private synchronized void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the application has shut down");
    }
  }

  private synchronized Producer<byte[], byte[]> producer() {
    requireOpen();
    if (producer == null) {
      int millis = (int) timeout.toMillis();
      Map<String, ?> own =
          Map.ofEntries(
              // Weir deduplicates by id, and only an idempotent producer can fail fatally.
              Map.entry("enable.idempotence", false),
              Map.entry("acks", "all"),
              Map.entry("max.in.flight.requests.per.connection", 1),
              Map.entry("linger.ms", 0),
              Map.entry("max.block.ms", millis),
              Map.entry("request.timeout.ms", millis),
              Map.entry("delivery.timeout.ms", millis),
              // The largest dead letter, plus room for its key and Kafka's framing.
              Map.entry("max.request.size", Limits.LETTER_BYTES + 4_096),
              // A dead letter holds binary data as base64, which is a third larger. Gzip wins that
              // back, and the topic's max.message.bytes applies to the compressed size.
              Map.entry("compression.type", "gzip"));
      producer = instanceContext.writing().get().writer(instanceContext.clientId(role), own);
    }
    return producer;
  }
}
