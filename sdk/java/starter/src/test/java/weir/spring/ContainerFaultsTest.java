package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.read.ListAppender;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import weir.spring.listeners.Listeners;
import weir.spring.queues.Reconciler;
import weir.spring.wire.Control;
import weir.spring.wire.Deadline;

/** Uses fake containers to force situations that real ones get into only rarely. */
class ContainerFaultsTest {
  // The reconciler pauses and scales the containers that it adopts, from `open` on. This one obeys
  // Weir, excludes no listener, and has callbacks that do nothing.
  private final Reconciler reconciler = new Reconciler(true, List.of(), () -> {}, () -> {});

  private static ContainerProperties properties() {
    ContainerProperties properties = new ContainerProperties("work");
    properties.setGroupId("shop");
    properties.setMessageListener((MessageListener<Object, Object>) record -> {});
    return properties;
  }

  @Test
  void leavesAloneContainersThatItCannotRead() {
    var secretive =
        new DefaultKafkaConsumerFactory<Object, Object>(Map.of()) {
          @Override
          public Map<String, Object> getConfigurationProperties() {
            throw new UnsupportedOperationException();
          }
        };
    var container = new ConcurrentMessageListenerContainer<>(secretive, properties());
    new Listeners(reconciler, () -> {}, () -> {}).adopt(container, () -> true);
    reconciler.open();
    assertThat(reconciler.registrations()).isEmpty();
    assertThat(container.isAutoStartup()).isTrue();
    assertThat(container.isPauseRequested()).isFalse();
  }

  @Test
  void registersTheGaugesOnceWhenSeveralContainersFormOneQueue() {
    Logger logger = (Logger) LoggerFactory.getLogger(MeterRegistry.class);
    var lines = new ListAppender<ILoggingEvent>();
    lines.start();
    logger.addAppender(lines);
    // Micrometer warns of the first repeated gauge, and logs the later ones at this level.
    logger.setLevel(Level.DEBUG);
    try {
      var meters = new SimpleMeterRegistry();
      new ClientMeters(reconciler, null).bindTo(meters);
      var factory = new DefaultKafkaConsumerFactory<Object, Object>(Map.of());
      var listeners = new Listeners(reconciler, () -> {}, () -> {});
      listeners.adopt(new ConcurrentMessageListenerContainer<>(factory, properties()), () -> true);
      listeners.adopt(new ConcurrentMessageListenerContainer<>(factory, properties()), () -> true);
      assertThat(reconciler.all()).hasSize(2);
      assertThat(meters.get("weir.client.paused").gauges()).hasSize(1);
      assertThat(lines.list).isEmpty();
    } finally {
      logger.setLevel(null);
      logger.detachAppender(lines);
    }
  }

  @ParameterizedTest
  @CsvSource({"client.id,any,500", "heartbeat.interval.ms,2000,", "group.protocol,CONSUMER,"})
  void setsTheHeartbeatIntervalOnlyIfNobodyElseDoes(String key, String value, String expected) {
    var factory = new DefaultKafkaConsumerFactory<Object, Object>(Map.of(key, value));
    var container = new ConcurrentMessageListenerContainer<>(factory, properties());
    new Listeners(reconciler, () -> {}, () -> {}).adopt(container, () -> true);
    var own = container.getContainerProperties().getKafkaConsumerProperties();
    assertThat(own.getProperty("heartbeat.interval.ms")).isEqualTo(expected);
  }

  @Test
  void doesNotRestartWhatTheApplicationStopsWhileItsConsumersAreCounted() throws Exception {
    AtomicInteger starts = new AtomicInteger();
    var container =
        new ConcurrentMessageListenerContainer<Object, Object>(
            new DefaultKafkaConsumerFactory<>(Map.of()), properties()) {
          @Override
          protected void doStart() {
            starts.incrementAndGet();
            setRunning(true);
          }

          @Override
          public List<KafkaMessageListenerContainer<Object, Object>> getContainers() {
            // The reconciler calls this to count the consumers.
            setRunning(false);
            return List.of();
          }
        };
    new Listeners(reconciler, () -> {}, () -> {}).adopt(container, () -> true);
    // This control record has generation 1, and neither pauses nor scales anything.
    reconciler.obey(new Control(1L, false, Map.of(), Map.of()));
    container.start();
    reconciler.open();
    eventually(() -> reconciler.report().generation() != null);
    reconciler.close(Deadline.in(Duration.ofMinutes(1)));
    assertThat(reconciler.all()).hasSize(1);
    assertThat(starts).hasValue(1);
  }
}
