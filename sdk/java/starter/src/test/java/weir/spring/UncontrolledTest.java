package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.wire.Json;

/** Tests that heartbeats list the consumers that the starter can neither pause nor scale. */
class UncontrolledTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  // The property "test" is testApp.name, which starts the name of every topic.
  static class App {
    final Set<String> consuming = ConcurrentHashMap.newKeySet();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void controlled(String value) {
      consuming.add("controlled");
    }

    @KafkaListener(id = "cache-warmer", groupId = "${test}.cache", topics = "${test}.work")
    void excluded(String value) {
      consuming.add("excluded");
    }

    @Bean
    MessageListenerContainer audit(
        ConcurrentKafkaListenerContainerFactory<?, ?> factory, @Value("${test}") String test) {
      var container = factory.createContainer(test + ".work");
      container.getContainerProperties().setGroupId(test + ".audit");
      container.setupMessageListener((MessageListener<?, ?>) record -> consuming.add("container"));
      return container;
    }

    // This bean makes the starter run a consumer of its own, which must not be listed.
    @Bean
    OutcomeHandler outcomes() {
      return outcome -> {};
    }
  }

  private static List<String> uncontrolled(Json beat) {
    return beat.objects("uncontrolled").stream()
        .map(one -> one.text("kind") + " " + one.text("name") + " " + one.text("group"))
        .toList();
  }

  @Test
  void reportsEachConsumerThatRunsOnInPauseForAsLongAsItRuns(@TempDir Path state) throws Exception {
    // The whole service starts paused, with two records waiting on `work`.
    testApp.createTopics("control", "work", "outcomes").writeControl(true, "");
    testApp.feed("work", 2);
    String name = testApp.name;
    // `weir.exclude` names consumers that are meant to run on, and are not listed.
    var context = testApp.start(App.class, "weir.exclude=cache-*");
    App app = context.getBean(App.class);

    StreamsBuilder topology = new StreamsBuilder();
    topology.stream(name + ".work", Consumed.with(Serdes.String(), Serdes.String()))
        .foreach((key, value) -> app.consuming.add("streams"));
    Properties settings = new Properties();
    settings.put("application.id", name + ".streams");
    settings.put("bootstrap.servers", testApp.brokers);
    settings.put("state.dir", state.toString());
    Map<String, ?> own = Map.of("group.id", name + ".plain", "auto.offset.reset", "earliest");
    try (var streams = new KafkaStreams(topology.build(), settings);
        var plain = testApp.kafka.reader("poll loop", own);
        var lagReader = testApp.kafka.reader("lag reader", own)) {
      // A consumer that never polls must not be listed.
      lagReader.assign(List.of(new TopicPartition(name + ".work", 0)));
      streams.start();
      plain.subscribe(List.of(name + ".work"));
      eventually(() -> !plain.poll(Duration.ofMillis(50)).isEmpty());
      eventually(() -> app.consuming.size() >= 3);
      testApp.awaitAssigned("work");
      testApp.awaitApplied();
      assertThat(uncontrolled(testApp.awaitHeartbeats(2)))
          .containsExactlyInAnyOrder(
              "kafka-streams %s.streams %<s.streams".formatted(name),
              "listener-container audit %s.audit".formatted(name),
              "kafka-consumer poll loop null");
      assertThat(app.consuming).containsOnly("streams", "container", "excluded");
    }

    context.getBean("audit", MessageListenerContainer.class).stop();
    testApp.heartbeat(beat -> !beat.has("uncontrolled"));
  }
}
