package weir.spring;

import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.availability.ApplicationAvailabilityAutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import weir.spring.listeners.WatchedRegistry;

/** The starter's beans. It comes before Boot's record of availability, whose place it takes. */
@AutoConfiguration(before = ApplicationAvailabilityAutoConfiguration.class)
@EnableConfigurationProperties(WeirProperties.class)
public final class WeirAutoConfiguration {
  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  static BeanFactoryPostProcessor weirListenerRegistry() {
    return WatchedRegistry::substitute;
  }

  @Bean
  Parts weirParts(WeirProperties settings, ApplicationContext context) {
    return new Parts(settings, context);
  }

  /**
   * It is declared before the lifecycle, so that it hears of a change before the heartbeat asks.
   */
  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  @ConditionalOnMissingBean(ApplicationAvailability.class)
  WeirAvailability applicationAvailability(Parts parts) {
    return new WeirAvailability(parts);
  }

  @Bean
  Weir weir(Parts parts) {
    return new Weir(parts);
  }

  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  WeirLifecycle weirLifecycle(Parts parts, ApplicationContext context) {
    return new WeirLifecycle(parts, context);
  }
}
