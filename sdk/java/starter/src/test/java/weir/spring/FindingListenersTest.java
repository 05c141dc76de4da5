package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Lazy;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.TopicPartition;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.RecordInterceptor;
import weir.spring.wire.Json;

/** Tests that the starter finds each kind of listener, and registers it with Weir as a queue. */
class FindingListenersTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  static class EveryKindOfListener {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();
    final AtomicInteger intercepted = new AtomicInteger();

    @KafkaListener(topics = "${test}.one")
    void unnamed(String value) {
      taken.add("unnamed");
    }

    @KafkaListener(topics = "${test}.one")
    void twin(String value) {
      taken.add("unnamed");
    }

    @KafkaListener(id = "batches", groupId = "${test}.b", topics = "${test}.one", batch = "true")
    void batches(List<String> values) {
      values.forEach(value -> taken.add("batches"));
    }

    @KafkaListener(
        id = "by-hand",
        groupId = "${test}.h",
        topicPartitions = @TopicPartition(topic = "${test}.one", partitions = "0-1"))
    void byHand(String value) {
      taken.add("by-hand");
    }

    @KafkaListener(id = "cache-warmer", groupId = "${test}.c", topics = "${test}.one")
    void excluded(String value) {
      taken.add("excluded");
    }

    @KafkaListener(groupId = "${test}.${random.int}", topics = "${test}.one")
    void perInstance(String value) {
      taken.add("per-instance");
    }

    @Bean
    RecordInterceptor<Object, Object> counting() {
      return (record, consumer) -> {
        intercepted.incrementAndGet();
        return record;
      };
    }
  }

  @Test
  void findsPausesScalesAndCountsEveryKindOfListener() throws Exception {
    // The arguments of a control record are whether the service is paused, and its queues' JSON.
    testApp.createTopics("control", "one").writeControl(true, "");
    testApp.feed("one", 10);
    final EveryKindOfListener app =
        testApp
            .start(EveryKindOfListener.class, "weir.exclude=cache-*")
            .getBean(EveryKindOfListener.class);

    // Listeners without an id are named by group and topic, so `unnamed` and `twin` are one queue.
    // The default group, like `${test}`, is `testApp.name`.
    String unnamed = testApp.name + ":" + testApp.name + ".one";
    final String own = "per-instance:" + testApp.name + ".one";
    Json registration = testApp.first("registrations", any -> true);
    assertThat(registration.objects("queues"))
        .extracting(queue -> queue.text("name"))
        .containsExactlyInAnyOrder(unnamed, "batches", "by-hand", own);
    assertThat(queue(registration, own).flag("perInstance")).isTrue();
    assertThat(queue(registration, unnamed).fields())
        .doesNotContainKey("perInstance")
        .containsEntry("group", testApp.name)
        .containsEntry("topics", List.of(testApp.name + ".one"))
        .containsEntry("consumers", 2);

    // This instance is `a`. A listener with fixed partitions keeps its own number of consumers.
    // Of three consumers on two partitions, one has nothing to pause.
    Json beat =
        testApp.applyControl(
            true, "'%s':{'instances':{'a':3}},'by-hand':{'instances':{'a':2}}".formatted(unnamed));
    assertThat(beat.objects("queues")).allMatch(queue -> queue.flag("paused"));
    assertThat(queue(beat, unnamed).count("consumers")).isEqualTo(3);
    assertThat(queue(beat, "by-hand").count("consumers")).isEqualTo(1);
    eventually(() -> app.taken.size() >= 10);
    testApp.awaitHeartbeats(3);
    assertThat(app.taken).containsOnly("excluded");

    // A listener in a group of this instance's own runs whatever its total is.
    testApp.applyControl(
        false, "'%s':{'instances':{'a':3}},'%s':{'consumers':0}".formatted(unnamed, own));
    testApp.heartbeat(
        now -> now.objects("queues").stream().allMatch(queue -> queue.count("processed") >= 10));
    assertThat(queue(testApp.awaitHeartbeats(2), "batches").count("processed")).isEqualTo(10);
    // The application's own interceptor still sees each record, except the ten taken in batches.
    eventually(() -> app.intercepted.get() == app.taken.size() - 10);
  }

  static class LateListener {
    final AtomicInteger taken = new AtomicInteger();

    @KafkaListener(id = "late", idIsGroup = false, topics = "${test}.one")
    void take(String value) {
      taken.incrementAndGet();
    }
  }

  static class LazyApp {
    @Bean
    @Lazy
    LateListener late() {
      return new LateListener();
    }
  }

  @Test
  void pausesListenersThatComeLaterBeforeTheyConsume() throws Exception {
    testApp.createTopics("control", "one").feed("one", 10);
    var context = testApp.start(LazyApp.class);
    assertThat(testApp.applyControl(true, "").objects("queues")).isEmpty();

    final LateListener late = context.getBean(LateListener.class);
    testApp.awaitAssigned("late");
    testApp.first("registrations", registration -> registration.objects("queues").size() == 1);
    assertThat(queue(testApp.awaitHeartbeats(3), "late").flag("paused")).isTrue();
    assertThat(late.taken).hasValue(0);

    testApp.applyControl(false, "");
    eventually(() -> late.taken.get() == 10);
    context.getBean(KafkaListenerEndpointRegistry.class).unregisterListenerContainer("late").stop();
    testApp.heartbeat(beat -> beat.objects("queues").isEmpty());
  }
}
