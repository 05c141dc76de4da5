package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.Rig.eventually;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import weir.spring.listeners.Board;
import weir.spring.wire.Control;
import weir.spring.wire.Deadline;

/** Containers that do at a chosen moment what real ones do rarely. */
class FaultsTest {
  private final Board board = new Board(true, List.of(), () -> {}, () -> {});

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
    board.adopt(container, () -> true);
    board.open();
    assertThat(board.registrations()).isEmpty();
    assertThat(container.isAutoStartup()).isTrue();
    assertThat(container.isPauseRequested()).isFalse();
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
            setRunning(false);
            return List.of();
          }
        };
    board.adopt(container, () -> true);
    board.obey(new Control(1L, false, Map.of()));
    container.start();
    board.open();
    eventually(() -> board.report().generation() != null);
    board.close(Deadline.in(Duration.ofMinutes(1)));
    assertThat(board.all()).hasSize(1);
    assertThat(starts).hasValue(1);
  }
}
