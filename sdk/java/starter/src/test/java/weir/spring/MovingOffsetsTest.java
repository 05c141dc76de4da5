package weir.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;

import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.support.serializer.ErrorHandlingDeserializer;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Takes the steps by which Weir skips a record: it scales the queue to 0, alters the group's
 * offsets, and lets the consumers return. The record at offset 2 cannot be deserialized.
 */
class MovingOffsetsTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  /** Its error handler repeats every failure without end. */
  static class Stubborn {
    final Queue<Long> taken = new ConcurrentLinkedQueue<>();

    @Bean
    DefaultErrorHandler errors() {
      var handler = new DefaultErrorHandler(new FixedBackOff(200, Long.MAX_VALUE));
      handler.setClassifications(Map.of(), true);
      return handler;
    }
  }

  static class Subscribed extends Stubborn {
    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(ConsumerRecord<?, ?> record) {
      taken.add(record.offset());
    }
  }

  static class Assigned extends Stubborn {
    @KafkaListener(
        id = "work",
        idIsGroup = false,
        topicPartitions =
            @org.springframework.kafka.annotation.TopicPartition(
                topic = "${test}.work",
                partitions = "0"))
    void take(ConsumerRecord<?, ?> record) {
      taken.add(record.offset());
    }
  }

  @ParameterizedTest
  @ValueSource(classes = {IntegerDeserializer.class, ErrorHandlingDeserializer.class})
  void leavesItsGroupAsThrottledStaticMember(Class<?> deserializer) throws Exception {
    skip(Subscribed.class, deserializer, "'work':{'rate':20}");
  }

  @Test
  void followsTheCommitWithPartitionsAssignedByHand() throws Exception {
    skip(Assigned.class, ErrorHandlingDeserializer.class, "");
  }

  private void skip(Class<? extends Stubborn> type, Class<?> deserializer, String queues)
      throws Exception {
    testApp.createTopics("control", "work").writeControl(false, queues);
    var partition = new TopicPartition(testApp.name + ".work", 0);
    for (String value : "four four bad four".split(" ")) {
      testApp.send(new ProducerRecord<>(partition.topic(), 0, null, value.getBytes(UTF_8)));
    }
    String consumer = "spring.kafka.consumer.";
    final Stubborn app =
        testApp
            .start(
                type,
                consumer + "value-deserializer=" + deserializer.getName(),
                consumer
                    + "properties.spring.deserializer.value.delegate.class="
                    + IntegerDeserializer.class.getName(),
                consumer + "properties.group.instance.id=static",
                // Spring logs the same error in a tight loop.
                "logging.level.org.springframework.kafka=off")
            .getBean(type);
    eventually(() -> testApp.committed() == 2);
    testApp.applyControl(false, "'work':{'consumers':0}");
    assertThat(testApp.committed()).isEqualTo(2);
    try (Admin admin = testApp.admin()) {
      // Kafka refuses this while the group has a member.
      var past = Map.of(partition, new OffsetAndMetadata(3));
      admin.alterConsumerGroupOffsets(testApp.name, past).all().get();
    }
    testApp.applyControl(false, queues);
    eventually(() -> testApp.committed() == 4);
    assertThat(app.taken).containsExactly(0L, 1L, 3L);
  }
}
