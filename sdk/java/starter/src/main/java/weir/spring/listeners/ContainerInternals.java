package weir.spring.listeners;

import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.Lock;
import org.apache.kafka.common.TopicPartition;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.context.ApplicationContext;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.AbstractMessageListenerContainer;
import org.springframework.kafka.listener.BatchInterceptor;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.DelegatingMessageListener;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.RecordInterceptor;
import org.springframework.kafka.listener.adapter.DelegatingInvocableHandler;
import org.springframework.kafka.listener.adapter.MessagingMessageListenerAdapter;
import org.springframework.messaging.handler.invocation.InvocableHandlerMethod;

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

  /** Returns the container's application context, or null if it has none. */
  static ApplicationContext context(MessageListenerContainer container) {
    return container instanceof AbstractMessageListenerContainer<?, ?>
        ? field(container, "applicationContext")
        : null;
  }

  /** Returns the container's listener, without the adapters that filter or delay its records. */
  static Object listener(MessageListenerContainer container) {
    Object listener = container.getContainerProperties().getMessageListener();
    while (listener instanceof DelegatingMessageListener<?> outer) {
      listener = outer.getDelegate();
    }
    return listener;
  }

  /** Returns the listener's method, or null if it is a class with several {@link #methods}. */
  static InvocableHandlerMethod method(MessagingMessageListenerAdapter<?, ?> listener) {
    return field(listener, "handlerMethod.invokerHandlerMethod");
  }

  static DelegatingInvocableHandler methods(MessagingMessageListenerAdapter<?, ?> listener) {
    return field(listener, "handlerMethod.delegatingHandler");
  }

  /** Returns a container's own set. A concurrent one's {@code pausePartition} leaves it empty. */
  static Set<TopicPartition> ownPausedPartitions(MessageListenerContainer container) {
    return field(container, "pauseRequestedPartitions");
  }

  /**
   * Changes what {@code isRunning} says of a container that has no consumers. It returns false if
   * the container has some, or already says so.
   */
  static boolean markRunning(MessageListenerContainer container, boolean running) {
    Lock lock = field(container, "lifecycleLock");
    lock.lock();
    try {
      if (container.isRunning() == running || container.isChildRunning()) {
        return false;
      }
      new DirectFieldAccessor(container).setPropertyValue("running", running);
      return true;
    } finally {
      lock.unlock();
    }
  }

  /**
   * Begins to close a container's consumers, and leaves it marked as running. It returns false if
   * the container was already stopped.
   */
  static boolean stopConsumers(MessageListenerContainer container, Runnable onClosed) {
    Lock lock = field(container, "lifecycleLock");
    AtomicInteger openConsumers = field(container, "startedContainers");
    lock.lock();
    try {
      if (!container.isRunning()) {
        return false;
      }
      container.stop(onClosed);
      // While this count is positive, a stop() waits for a callback that would never come. When it
      // reaches 0, Spring drops the consumers' containers, which hold the paused partitions. The
      // next start resets it.
      openConsumers.set(Integer.MIN_VALUE / 2);
      return markRunning(container, true);
    } finally {
      lock.unlock();
    }
  }

  /**
   * Starts a container after {@link #stopConsumers}. Spring Kafka 3 keeps a {@code pausePartition}
   * only in the container of the partition's consumer, so it is copied to the new ones.
   */
  static void startKeepingPausedPartitions(ConcurrentMessageListenerContainer<?, ?> container) {
    // A new consumer needs this lock before its first poll.
    Lock lock = field(container, "lifecycleLock");
    lock.lock();
    try {
      Set<TopicPartition> paused = new HashSet<>();
      container.getContainers().forEach(child -> paused.addAll(ownPausedPartitions(child)));
      container.start();
      container.getContainers().forEach(child -> paused.forEach(child::pausePartition));
    } finally {
      lock.unlock();
    }
  }

  @SuppressWarnings("unchecked")
  private static <T> T field(Object owner, String name) {
    return (T) new DirectFieldAccessor(owner).getPropertyValue(name);
  }
}
