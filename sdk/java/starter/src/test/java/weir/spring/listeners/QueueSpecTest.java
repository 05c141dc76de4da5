package weir.spring.listeners;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import weir.spring.queues.QueueSpec;
import weir.spring.wire.Limits;

/** Tests how a listener is named and registered as a queue. */
class QueueSpecTest {
  private static QueueSpec unnamed(String number, ContainerProperties properties) {
    var factory = new DefaultKafkaConsumerFactory<Object, Object>(Map.of("group.id", "shop"));
    var container = new ConcurrentMessageListenerContainer<>(factory, properties);
    container.setBeanName("org.springframework.kafka.KafkaListenerEndpointContainer#" + number);
    return ContainerSpecs.of(container);
  }

  @Test
  void dependsNeitherOnSpringsNumberNorOnTheOrderOfTopics() {
    assertThat(unnamed("0", new ContainerProperties("b", "a")).name()).isEqualTo("shop:a,b");
    assertThat(unnamed("7-retry", new ContainerProperties("a", "b")).name()).isEqualTo("shop:a,b");
  }

  @Test
  void registersPatternsWithoutTopics() {
    QueueSpec spec = unnamed("0", new ContainerProperties(Pattern.compile("orders\\..*")));
    assertThat(spec.registration(2, List.of()).fields())
        .isEqualTo(Map.of("name", "shop:orders\\..*", "group", "shop", "consumers", 2));
    // The second argument is a consumer group, and null matches any.
    assertThat(spec.reads("orders.new", null)).isTrue();
    assertThat(spec.reads("orders.new", "audit")).isFalse();
  }

  @Test
  void registersTheGroupIdAsKafkaHasIt() {
    String group = "g".repeat(300) + " ";
    ContainerProperties properties = new ContainerProperties("a");
    properties.setGroupId(group);
    assertThat(unnamed("0", properties).registration(1, List.of()).text("group")).isEqualTo(group);
  }

  @Test
  void keepsLongNamesApartWithinTheLimit() {
    String one = unnamed("0", new ContainerProperties("a".repeat(249), "b")).name();
    String other = unnamed("0", new ContainerProperties("a".repeat(249), "c")).name();
    assertThat(one).isNotEqualTo(other).matches(Limits::isName);
  }
}
