package weir.spring;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.availability.LivenessState;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.boot.info.BuildProperties;
import org.springframework.context.ApplicationContext;
import weir.spring.actuator.Addresses;
import weir.spring.wire.CommandReader;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;
import weir.spring.wire.Loop;

/**
 * What one run of a Spring application context adds to the threads that talk to Weir: its health,
 * readiness and addresses, its business metrics, and the retries of its dead letters.
 */
final class SpringHost implements Host {
  private final Components components;
  private final ApplicationContext context;
  private final ApplicationAvailability availability;
  private final String version;
  private final Retrier retrier;

  SpringHost(Components components, ApplicationContext context) {
    this.components = components;
    this.context = context;
    availability = context.getBeanProvider(ApplicationAvailability.class).getIfUnique();
    version = Limits.truncate(version(), Limits.TEXT_BYTES);
    retrier =
        new Retrier(
            components.instanceContext,
            components.reconciler,
            components.listeners,
            context.getBeanProvider(RetryHandler.class).getIfAvailable(),
            components.letters,
            components.settings.retryConcurrency());
  }

  @Override
  public List<Loop> start(CountDownLatch mayRegister) {
    components.metrics.start();
    List<Loop> loops = new ArrayList<>();
    loops.add(
        new CommandReader(
                components.instanceContext,
                components.settings.controlTopic(),
                mayRegister,
                retrier::onCommand,
                cause -> components.problems.set(Problems.Source.RETRIES, cause))
            .start());
    if (components.settings.reportHealth()) {
      components.health.start(context).ifPresent(loops::add);
    }
    return loops;
  }

  @Override
  public void drain(Deadline deadline) throws InterruptedException {
    retrier.drain(deadline);
  }

  @Override
  public boolean runsRetries() {
    return true;
  }

  @Override
  public Json describe(Json registration) {
    Addresses addresses = Addresses.of(context, components.settings.instanceUrl());
    return registration
        .put("version", version)
        .put("url", addresses.url())
        .put("healthUrl", addresses.healthUrl())
        .put("metricsUrl", addresses.metricsUrl());
  }

  @Override
  public Map<String, ?> dependencies() {
    return components.health.statuses();
  }

  @Override
  public boolean isBroken() {
    return availability != null
        && availability.getState(LivenessState.class) == LivenessState.BROKEN;
  }

  @Override
  public boolean acceptsTraffic() {
    return availability == null
        || availability.getReadinessState() == ReadinessState.ACCEPTING_TRAFFIC;
  }

  @Override
  public List<Json> uncontrolled() {
    return components.uncontrolled.report();
  }

  private String version() {
    if (components.settings.version() != null) {
      return components.settings.version();
    }
    BuildProperties build = context.getBeanProvider(BuildProperties.class).getIfUnique();
    String own = context.getEnvironment().getProperty("spring.application.version");
    return own != null || build == null ? own : build.getVersion();
  }
}
