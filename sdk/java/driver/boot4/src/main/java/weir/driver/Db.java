package weir.driver;

import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/** The service's dependency, as Boot 4 has health indicators. */
final class Db implements HealthIndicator {
  volatile boolean up = true;

  @Override
  public Health health() {
    return (up ? Health.up() : Health.down()).build();
  }
}
