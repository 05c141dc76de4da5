package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.Rig.eventually;
import static weir.spring.Rig.queue;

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

class FindingListenersTest {
  @RegisterExtension final Rig rig = new Rig();

  static class Many {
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
    rig.topics("control", "one").write(true, "");
    rig.feed("one", 10);
    final Many app = rig.start(Many.class, "weir.exclude=cache-*").getBean(Many.class);

    String unnamed = rig.name + ":" + rig.name + ".one";
    Json registration = rig.first("registrations", any -> true);
    assertThat(registration.objects("queues"))
        .extracting(queue -> queue.text("name"))
        .containsExactlyInAnyOrder(unnamed, "batches", "by-hand");
    assertThat(queue(registration, unnamed).fields())
        .containsEntry("group", rig.name)
        .containsEntry("topics", List.of(rig.name + ".one"))
        .containsEntry("consumers", 2);

    // Of three consumers on two partitions, one has nothing to pause.
    Json beat =
        rig.order(
            true, "'%s':{'instances':{'a':3}},'by-hand':{'instances':{'a':2}}".formatted(unnamed));
    assertThat(beat.objects("queues")).allMatch(queue -> queue.flag("paused"));
    assertThat(queue(beat, unnamed).count("consumers")).isEqualTo(3);
    assertThat(queue(beat, "by-hand").count("consumers")).isEqualTo(1);
    eventually(() -> app.taken.size() >= 10);
    rig.letBeat(3);
    assertThat(app.taken).containsOnly("excluded");

    rig.order(false, "'%s':{'instances':{'a':3}}".formatted(unnamed));
    rig.beat(
        now -> now.objects("queues").stream().allMatch(queue -> queue.count("processed") >= 10));
    assertThat(queue(rig.letBeat(2), "batches").count("processed")).isEqualTo(10);
    eventually(() -> app.intercepted.get() == app.taken.size() - 10);
  }

  static class Late {
    final AtomicInteger taken = new AtomicInteger();

    @KafkaListener(id = "late", idIsGroup = false, topics = "${test}.one")
    void take(String value) {
      taken.incrementAndGet();
    }
  }

  static class Later {
    @Bean
    @Lazy
    Late late() {
      return new Late();
    }
  }

  @Test
  void pausesListenersThatComeLaterBeforeTheyConsume() throws Exception {
    rig.topics("control", "one").feed("one", 10);
    var context = rig.start(Later.class);
    assertThat(rig.order(true, "").objects("queues")).isEmpty();

    final Late late = context.getBean(Late.class);
    rig.assigned("late");
    rig.first("registrations", registration -> registration.objects("queues").size() == 1);
    assertThat(queue(rig.letBeat(3), "late").flag("paused")).isTrue();
    assertThat(late.taken).hasValue(0);

    rig.order(false, "");
    eventually(() -> late.taken.get() == 10);
    context.getBean(KafkaListenerEndpointRegistry.class).unregisterListenerContainer("late").stop();
    rig.beat(beat -> beat.objects("queues").isEmpty());
  }
}
