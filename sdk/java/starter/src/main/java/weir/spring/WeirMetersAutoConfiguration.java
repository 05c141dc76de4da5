package weir.spring;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * The beans that join the starter to Micrometer. They come before Boot combines the registries,
 * which Boot 3 and Boot 4 do in different packages.
 */
@AutoConfiguration(
    beforeName = {
      "org.springframework.boot.actuate.autoconfigure.metrics"
          + ".CompositeMeterRegistryAutoConfiguration",
      "org.springframework.boot.micrometer.metrics.autoconfigure"
          + ".CompositeMeterRegistryAutoConfiguration"
    })
@ConditionalOnClass(MeterRegistry.class)
@ConditionalOnBooleanProperty(name = "weir.enabled", matchIfMissing = true)
public final class WeirMetersAutoConfiguration {
  @Bean
  MeterBinder weirMeters(Components components) {
    return new ClientMeters(components.reconciler, components.metrics);
  }

  @Bean
  @Conditional(HasTimers.class)
  MeterRegistry weirMeterRegistry(Weir weir, WeirProperties settings) {
    return new TimerRegistry(weir, settings.timers());
  }

  /** Matches if {@code weir.timers} is set, which YAML may do as a list. */
  static final class HasTimers implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata bean) {
      return Binder.get(context.getEnvironment())
          .bind("weir.timers", Bindable.listOf(String.class))
          .map(timers -> !timers.isEmpty())
          .orElse(false);
    }
  }
}
