package weir.spring;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.availability.ApplicationAvailabilityAutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cloud.stream.binder.DefaultBinderFactory;
import org.springframework.cloud.stream.config.BindingServiceProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.ConfigurableEnvironment;
import weir.spring.listeners.Bindings;
import weir.spring.listeners.WatchedRegistry;

/** The starter's beans. They come before Boot's availability bean, which one of them replaces. */
@AutoConfiguration(before = ApplicationAvailabilityAutoConfiguration.class)
@EnableConfigurationProperties(WeirProperties.class)
public final class WeirAutoConfiguration {
  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  static BeanFactoryPostProcessor weirListenerRegistry() {
    // This replaces Spring's registry with one that reports listeners added or removed at runtime.
    return WatchedRegistry::substitute;
  }

  @Bean
  Components weirParts(WeirProperties settings, ApplicationContext context) {
    return new Components(settings, context);
  }

  /**
   * This bean is declared before the lifecycle, so that it learns of a change in availability
   * before the lifecycle triggers a heartbeat.
   */
  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  @ConditionalOnMissingBean(ApplicationAvailability.class)
  WeirAvailability applicationAvailability(Components components) {
    // It refuses traffic while the listeners wait to learn whether Weir has paused them.
    return new WeirAvailability(components);
  }

  @Bean
  Weir weir(Components components) {
    return new Weir(components);
  }

  @Bean
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  WeirLifecycle weirLifecycle(Components components, ApplicationContext context) {
    // It connects to Weir before the listeners start, and disconnects after they have stopped.
    return new WeirLifecycle(components, context);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(DefaultBinderFactory.class)
  @ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
  static class CloudStream {
    @Bean
    Bindings weirBindings(
        ObjectProvider<Components> components,
        ObjectProvider<BindingServiceProperties> properties,
        ConfigurableEnvironment environment) {
      return new Bindings(
          () -> components.getObject().listeners, properties::getObject, environment);
    }
  }
}
