package weir.spring.listeners;

import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchInterceptor;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.RecordInterceptor;

/** Reaches the container fields for which Spring Kafka 3.3 has no public method. */
final class ContainerInternals {
  private ContainerInternals() {}

  static ConsumerFactory<?, ?> consumerFactory(MessageListenerContainer container) {
    return field(container, "consumerFactory");
  }

  static RecordInterceptor<Object, Object> recordInterceptor(MessageListenerContainer container) {
    return field(container, "recordInterceptor");
  }

  static BatchInterceptor<Object, Object> batchInterceptor(MessageListenerContainer container) {
    return field(container, "batchInterceptor");
  }

  /** Makes the container's next start create no consumers, which its setter does not allow. */
  static void setNoConcurrency(MessageListenerContainer container) {
    new DirectFieldAccessor(container).setPropertyValue("concurrency", 0);
  }

  static boolean configuresDeserializers(ConsumerFactory<?, ?> factory) {
    return factory instanceof DefaultKafkaConsumerFactory<?, ?>
        && ContainerInternals.<Boolean>field(factory, "configureDeserializers");
  }

  /** Returns the factory's Kafka properties, with those of the listener on top. */
  static Map<String, Object> consumerProperties(MessageListenerContainer container) {
    Map<String, Object> all =
        new HashMap<>(consumerFactory(container).getConfigurationProperties());
    Properties own = container.getContainerProperties().getKafkaConsumerProperties();
    own.stringPropertyNames().forEach(name -> all.put(name, own.getProperty(name)));
    own.forEach((name, value) -> all.put(name.toString(), value));
    return all;
  }

  @SuppressWarnings("unchecked")
  private static <T> T field(Object owner, String name) {
    return (T) new DirectFieldAccessor(owner).getPropertyValue(name);
  }
}
