package weir.spring.listeners;

import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.kafka.config.KafkaListenerConfigUtils;
import org.springframework.kafka.config.KafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpoint;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * Spring's listener registry, extended to report listeners that are registered or unregistered at
 * runtime to {@link Listeners}, so that Weir can pause and scale them too. Spring starts such a
 * listener as it registers it, and publishes no event beforehand.
 */
public class WatchedRegistry extends KafkaListenerEndpointRegistry {
  private volatile Listeners listeners;

  /**
   * Takes the place of the registry of {@code @EnableKafka}, unless the application has its own.
   */
  public static void substitute(ConfigurableListableBeanFactory beans) {
    String name = KafkaListenerConfigUtils.KAFKA_LISTENER_ENDPOINT_REGISTRY_BEAN_NAME;
    if (beans.containsBeanDefinition(name)) {
      BeanDefinition definition = beans.getBeanDefinition(name);
      if (KafkaListenerEndpointRegistry.class.getName().equals(definition.getBeanClassName())) {
        definition.setBeanClassName(WatchedRegistry.class.getName());
      }
    }
  }

  public void reportTo(Listeners listeners) {
    this.listeners = listeners;
  }

  @Override
  protected MessageListenerContainer createListenerContainer(
      KafkaListenerEndpoint endpoint, KafkaListenerContainerFactory<?> factory) {
    MessageListenerContainer container = super.createListenerContainer(endpoint, factory);
    if (listeners != null) {
      // The starter takes control of the container before Spring can start it.
      listeners.adopt(container, this::isRunning);
    }
    return container;
  }

  @Override
  public MessageListenerContainer unregisterListenerContainer(String id) {
    MessageListenerContainer container = super.unregisterListenerContainer(id);
    if (listeners != null && container != null) {
      listeners.forget(container);
    }
    return container;
  }
}
