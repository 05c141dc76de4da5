package weir.spring.listeners;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.TopicPartition;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import weir.spring.wire.Rate;

/** Tests the token bucket that the consumers {@code a} and {@code b} share, on a made-up clock. */
class ThrottleTest {
  private long millis;
  private final Throttle throttle = new Throttle(() -> millis * 1_000_000);

  private void assign(String consumer, int partition) {
    throttle.assign(consumer, Set.of(new TopicPartition("t", partition)), 4);
  }

  @ParameterizedTest
  @ValueSource(doubles = {2, 50, 5_000})
  void splitsThePooledRateBetweenBusyConsumers(double rate) {
    throttle.setRate(new Rate(rate, Map.of("t", List.of(rate * 0.9, rate * 0.1))));
    throttle.assign("a", Set.of(new TopicPartition("t", 0)), 2);
    throttle.assign("b", Set.of(new TopicPartition("t", 1)), 2);
    int first = 0;
    int second = 0;
    for (; millis < 100_000; millis += 10) {
      first += throttle.take("a", 500).tokens();
      second += throttle.take("b", 500).tokens();
    }
    assertThat((double) first + second).isBetween(rate * 97, rate * 100);
    assertThat((double) second).isBetween(first * 0.9, first * 1.1);
  }

  @Test
  void takesTheSharesOfUnlistedPartitionsFromTheListedOnes() {
    throttle.setRate(new Rate(40, Map.of("t", List.of(30.0, 10.0))));
    assign("a", 0);
    assertThat(throttle.perSecond()).isEqualTo(15);
    assign("b", 1);
    assign("c", 2);
    assign("d", 3);
    assertThat(throttle.perSecond()).isEqualTo(40);
  }

  @Test
  void startsEmptyAndSavesLittle() {
    assign("a", 3);
    millis += 60_000;
    // The partition has no share of its own, so it gets a quarter of the rate.
    throttle.setRate(new Rate(400, Map.of("t", List.of(400.0))));
    assertThat(throttle.take("a", 500).tokens()).isZero();
    millis += 60_000;
    assertThat(throttle.take("a", 500).tokens()).isEqualTo(30);
    millis += 60_000;
    throttle.setRate(new Rate(0.04, Map.of()));
    assertThat(throttle.take("a", 500).tokens()).isOne();
  }

  @Test
  void keepsItsFillThroughRebalancesAndNewRates() {
    throttle.setRate(new Rate(0.04, Map.of()));
    assign("a", 0);
    millis += 60_000;
    throttle.remove("a");
    millis += 60_000;
    assign("b", 0);
    throttle.setRate(new Rate(0.08, Map.of()));
    millis += 19_000;
    assertThat(throttle.take("b", 1).tokens()).isZero();
    millis += 2_000;
    assertThat(throttle.take("b", 1).tokens()).isOne();
  }
}
