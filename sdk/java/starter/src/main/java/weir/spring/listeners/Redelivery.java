package weir.spring.listeners;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.errors.SerializationException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.beans.BeanUtils;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.listener.GenericMessageListener;
import org.springframework.kafka.listener.ListenerUtils;
import org.springframework.kafka.listener.adapter.AsyncRepliesAware;
import org.springframework.kafka.support.Acknowledgment;
import org.springframework.kafka.support.KafkaUtils;
import org.springframework.kafka.support.serializer.SerializationUtils;

/** Passes a dead letter's record to its listener again, outside the container's consumers. */
public final class Redelivery {
  private Redelivery() {}

  /**
   * Returns whether the listener can be called directly. It cannot if it needs its container: for a
   * transaction, for the result of a whole poll, or to complete a future. A binding would hide a
   * failure, since it retries and recovers by itself.
   */
  public static boolean isPossible(ManagedListener listener) {
    ContainerProperties properties = listener.container.getContainerProperties();
    Object target = ContainerInternals.listener(listener.container);
    return !listener.isOfBinding()
        && properties.getKafkaAwareTransactionManager() == null
        && !(target instanceof AsyncRepliesAware aware && aware.isAsyncReplies())
        && !(target instanceof BatchMessageListener<?, ?> batch && batch.wantsPollResult());
  }

  /** Calls the listener, and waits for its acknowledgment if it acknowledges manually. */
  @SuppressWarnings("unchecked")
  public static void run(ManagedListener listener, ConsumerRecord<byte[], byte[]> raw)
      throws InterruptedException, ExecutionException {
    ContainerProperties properties = listener.container.getContainerProperties();
    var target = (GenericMessageListener<Object>) properties.getMessageListener();
    ConsumerRecord<Object, Object> record = deserialize(listener, raw);
    Object data =
        properties.getMessageListener() instanceof BatchMessageListener<?, ?>
            ? List.of(record)
            : record;
    boolean manual =
        List.of(AckMode.MANUAL, AckMode.MANUAL_IMMEDIATE).contains(properties.getAckMode());
    AwaitedAcknowledgment acknowledgment = manual ? new AwaitedAcknowledgment() : null;
    KafkaUtils.setConsumerGroupId(listener.spec.group());
    try {
      switch (ListenerUtils.determineListenerType(
          ContainerInternals.listener(listener.container))) {
        case ACKNOWLEDGING_CONSUMER_AWARE -> target.onMessage(data, acknowledgment, null);
        case ACKNOWLEDGING -> target.onMessage(data, acknowledgment);
        case CONSUMER_AWARE -> target.onMessage(data, (Consumer<?, ?>) null);
        default -> target.onMessage(data);
      }
    } finally {
      KafkaUtils.clearConsumerGroupId();
    }
    if (acknowledgment != null) {
      acknowledgment.given.get();
    }
  }

  private static ConsumerRecord<Object, Object> deserialize(
      ManagedListener listener, ConsumerRecord<byte[], byte[]> raw) {
    Headers headers = new RecordHeaders(raw.headers().toArray());
    Object key = deserialize(listener, true, raw.topic(), headers, raw.key());
    Object value = deserialize(listener, false, raw.topic(), headers, raw.value());
    return new ConsumerRecord<>(
        raw.topic(),
        raw.partition(),
        raw.offset(),
        raw.timestamp(),
        raw.timestampType(),
        raw.serializedKeySize(),
        raw.serializedValueSize(),
        key,
        value,
        headers,
        Optional.empty());
  }

  private static Object deserialize(
      ManagedListener listener, boolean isKey, String topic, Headers headers, byte[] bytes) {
    String part = isKey ? "key" : "value";
    // ErrorHandlingDeserializer reports a failure in this header, and returns null.
    String failed =
        isKey
            ? SerializationUtils.KEY_DESERIALIZER_EXCEPTION_HEADER
            : SerializationUtils.VALUE_DESERIALIZER_EXCEPTION_HEADER;
    headers.remove(failed);
    if (bytes == null) {
      return null;
    }
    ConsumerFactory<?, ?> factory = ContainerInternals.consumerFactory(listener.container);
    Map<String, Object> properties = ContainerInternals.consumerProperties(listener.container);
    Deserializer<?> given = isKey ? factory.getKeyDeserializer() : factory.getValueDeserializer();
    Object result;
    if (given == null) {
      String setting = part + ".deserializer";
      Class<?> type =
          (Class<?>) ConfigDef.parseType(setting, properties.get(setting), ConfigDef.Type.CLASS);
      try (Deserializer<?> made = BeanUtils.instantiateClass(type, Deserializer.class)) {
        made.configure(properties, isKey);
        result = made.deserialize(topic, headers, bytes);
      }
    } else {
      if (ContainerInternals.configuresDeserializers(factory)) {
        given.configure(properties, isKey);
      }
      result = given.deserialize(topic, headers, bytes);
    }
    if (result == null && headers.lastHeader(failed) != null) {
      throw new SerializationException("the record's " + part + " cannot be deserialized");
    }
    return result;
  }

  private static final class AwaitedAcknowledgment implements Acknowledgment {
    final CompletableFuture<Void> given = new CompletableFuture<>();

    @Override
    public void acknowledge() {
      given.complete(null);
    }

    @Override
    public void acknowledge(int index) {
      acknowledge();
    }

    @Override
    public void nack(Duration sleep) {
      given.completeExceptionally(
          new IllegalStateException("the listener refused the record with nack"));
    }

    @Override
    public void nack(int index, Duration sleep) {
      nack(sleep);
    }
  }
}
