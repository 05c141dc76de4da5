package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.junit.jupiter.api.Test;
import org.springframework.boot.context.properties.bind.Binder;

/** Tests how an application without Spring gives its settings. */
class PlainSettingsTest {
  @Test
  void defaultsAreThoseOfSpringBoot() {
    assertThat(PlainSettings.read(new Properties(), Map.of()))
        .usingRecursiveComparison()
        .ignoringFields("reportHealth", "retryConcurrency")
        .isEqualTo(new Binder().bindOrCreate("weir", WeirProperties.class));
  }

  @Test
  void variablesWinAndMistakesAreNamed() {
    Properties given = new Properties();
    given.put("weir.prefix", "file");
    given.put("weir.obey", "OR_HOLD ");
    given.put("weir.heartbeat-interval", 500);
    given.put("weir.labels.team", "payments");
    WeirProperties read =
        PlainSettings.read(given, Map.of("WEIR_PREFIX", "env\n", "WEIR_LABELS_TIER", "1"));
    assertThat(read.prefix()).isEqualTo("env");
    assertThat(read.obey()).isEqualTo(WeirProperties.Obey.OR_HOLD);
    assertThat(read.heartbeatInterval()).isEqualTo(Duration.ofMillis(500));
    assertThat(read.labels()).isEqualTo(Map.of("team", "payments", "tier", "1"));
    assertThatThrownBy(() -> PlainSettings.read(given, Map.of("WEIR_CONTROL_TIMEOUT", "soon")))
        .hasMessageContaining("weir.control-timeout");
  }
}
