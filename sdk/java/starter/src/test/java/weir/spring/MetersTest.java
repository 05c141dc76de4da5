package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import weir.spring.wire.Json;

/** Tests the starter in an application that has Boot's metrics. */
class MetersTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  static class App extends StartingTest.App {
    /** This stands for the registry of the application's monitoring system. */
    @Bean
    SimpleMeterRegistry monitoring() {
      return new SimpleMeterRegistry();
    }
  }

  @Test
  void sendsTheChosenTimersAndExportsTheQueues() throws Exception {
    testApp.createTopics("control", "work", "metrics").writeControl(true, "'work':{'rate':5}");
    var context = testApp.withMetrics().start(App.class, "weir.timers[0]=order.*");
    MeterRegistry meters = context.getBean(MeterRegistry.class);
    meters.timer("other").record(Duration.ofMillis(1));
    meters.timer("order.place", "shop", "eu").record(Duration.ofMillis(250));
    Json event = testApp.first("metrics", any -> true);
    assertThat(event.text("eventType")).isEqualTo("order.place");
    assertThat(event.fields().get("duration")).hasToString("250.0");

    testApp.awaitApplied();
    MeterRegistry own = context.getBean("monitoring", MeterRegistry.class);
    assertThat(own.get("order.place").timer().count()).isEqualTo(1);
    assertThat(own.get("weir.client.paused").tag("queue", "work").gauge().value()).isEqualTo(1);
    assertThat(own.get("weir.client.consumers").gauge().value()).isEqualTo(1);
    assertThat(own.get("weir.client.rate.limit").gauge().value()).isEqualTo(5);
    assertThat(own.get("weir.client.waiting").gauge().value()).isZero();
    assertThat(own.get("weir.client.metrics.dropped").functionCounter().count()).isZero();
  }
}
