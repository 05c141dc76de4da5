package weir.spring.listeners;

import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.kafka.config.KafkaListenerConfigUtils;
import org.springframework.kafka.config.KafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpoint;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * Spring's registry, which also tells of listeners that come and go while the application runs.
 * Spring starts such a one as it registers it, and publishes no event before it consumes.
 */
public class WatchedRegistry extends KafkaListenerEndpointRegistry {
  private volatile Board board;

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

  public void reportTo(Board board) {
    this.board = board;
  }

  @Override
  protected MessageListenerContainer createListenerContainer(
      KafkaListenerEndpoint endpoint, KafkaListenerContainerFactory<?> factory) {
    MessageListenerContainer container = super.createListenerContainer(endpoint, factory);
    if (board != null) {
      board.adopt(container, this::isRunning);
    }
    return container;
  }

  @Override
  public MessageListenerContainer unregisterListenerContainer(String id) {
    MessageListenerContainer container = super.unregisterListenerContainer(id);
    if (board != null && container != null) {
      board.forget(container);
    }
    return container;
  }
}
