package weir.spring;

import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.cumulative.CumulativeTimer;
import io.micrometer.core.instrument.distribution.DistributionStatisticConfig;
import io.micrometer.core.instrument.distribution.pause.PauseDetector;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.springframework.util.PatternMatchUtils;

/**
 * A Micrometer registry that sends each recording of the chosen timers to Weir as a business event.
 * It keeps all meters as Boot's default registry does, since Boot may read them from any registry.
 */
final class TimerRegistry extends SimpleMeterRegistry {
  private final Weir weir;
  private final String[] chosen;

  TimerRegistry(Weir weir, List<String> chosen) {
    this.weir = weir;
    this.chosen = chosen.stream().map(String::strip).toArray(String[]::new);
  }

  @Override
  protected Timer newTimer(Meter.Id id, DistributionStatisticConfig config, PauseDetector pauses) {
    if (!PatternMatchUtils.simpleMatch(chosen, id.getName())) {
      return super.newTimer(id, config, pauses);
    }
    return new CumulativeTimer(id, clock, config, pauses, getBaseTimeUnit(), false) {
      @Override
      protected void recordNonNegative(long amount, TimeUnit unit) {
        super.recordNonNegative(amount, unit);
        weir.timer(id.getName()).finish(Duration.ofNanos(unit.toNanos(amount)));
      }
    };
  }
}
