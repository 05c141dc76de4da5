package weir.driver;

import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthIndicator;

/** The service's dependency, as Boot 3 has health indicators. */
final class Db implements HealthIndicator {
  volatile boolean up = true;

  @Override
  public Health health() {
    return (up ? Health.up() : Health.down()).build();
  }
}
