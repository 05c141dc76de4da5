package weir.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.ConcurrentModificationException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.function.Predicate;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.wire.Connection;
import weir.spring.wire.Json;

/**
 * An application on real Kafka, with the test in Weir's place. The conformance suite has the real
 * Weir; these tests are for what is particular to Spring.
 */
final class Rig implements AfterEachCallback {
  private static final Duration PATIENCE = Duration.ofMinutes(3);

  /** Starts the name of every topic and group, and is the property {@code test}. */
  final String name = "java-" + UUID.randomUUID();

  private final String brokers =
      Objects.requireNonNull(
          System.getenv("WEIR_BROKERS"),
          "WEIR_BROKERS is not set: dev/stack up && eval \"$(dev/stack env)\"");
  private final Connection kafka = new Connection(Map.of("bootstrap.servers", brokers));
  private final Producer<byte[], byte[]> producer = kafka.writer("test", Map.of("linger.ms", 0));
  private final Map<String, Consumer<byte[], byte[]>> readers = new HashMap<>();
  private final Map<String, List<Json>> read = new HashMap<>();
  private ConfigurableApplicationContext context;
  private long generation;

  @EnableAutoConfiguration
  static class Boot {}

  static void eventually(Callable<Boolean> condition) {
    Awaitility.await()
        .atMost(PATIENCE)
        .pollInterval(Duration.ofMillis(10))
        .pollInSameThread()
        // Spring copies a consumer's partitions while the consumer changes them.
        .ignoreException(ConcurrentModificationException.class)
        .until(condition);
  }

  /** Creates these topics and those of the heartbeats, each with two partitions. */
  Rig topics(String... topics) throws Exception {
    List<String> all = new ArrayList<>(Arrays.asList(topics));
    if (read.putIfAbsent("heartbeats", new ArrayList<>()) == null) {
      all.addAll(List.of("heartbeats", "registrations"));
    }
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", brokers))) {
      admin
          .createTopics(
              all.stream().map(topic -> new NewTopic(name + "." + topic, 2, (short) 1)).toList())
          .all()
          .get();
      // This answers once each has a leader. A write before that can stall an idempotent producer.
      Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
      all.forEach(topic -> partitions(topic).forEach(one -> ends.put(one, OffsetSpec.latest())));
      Awaitility.await()
          .atMost(PATIENCE)
          .pollDelay(Duration.ZERO)
          .ignoreExceptions()
          .until(() -> !admin.listOffsets(ends).all().get().isEmpty());
    }
    return this;
  }

  ConfigurableApplicationContext start(Class<?> application, String... properties) {
    context =
        new SpringApplicationBuilder(Boot.class, application)
            .properties(
                "test=" + name,
                "spring.main.banner-mode=off",
                "spring.application.name=shop",
                "spring.kafka.bootstrap-servers=" + brokers,
                "spring.kafka.consumer.group-id=" + name,
                "spring.kafka.consumer.auto-offset-reset=earliest",
                "spring.kafka.consumer.heartbeat-interval=100ms",
                // A consumer that closes waits for its last fetch.
                "spring.kafka.consumer.fetch-max-wait=100ms",
                // A group waits this long for a consumer that was closed as it joined.
                "spring.kafka.consumer.properties.session.timeout.ms=15000",
                "weir.control-timeout=" + PATIENCE,
                "weir.brokers=" + brokers,
                "weir.instance=a",
                "weir.heartbeat-interval=100ms")
            .properties(properties)
            .run("--weir.prefix=" + name);
    return context;
  }

  MessageListenerContainer container(String id) {
    return context.getBean(KafkaListenerEndpointRegistry.class).getListenerContainer(id);
  }

  /** Waits until the listener has both partitions of its topic. */
  void assigned(String id) {
    eventually(() -> container(id).getAssignedPartitions().size() == 2);
  }

  /** Whether each of the listener's consumers has been asked to pause. */
  boolean isPausing(String id) {
    var consumers = ((ConcurrentMessageListenerContainer<?, ?>) container(id)).getContainers();
    return !consumers.isEmpty()
        && consumers.stream().allMatch(MessageListenerContainer::isPauseRequested);
  }

  void send(ProducerRecord<byte[], byte[]> record) throws Exception {
    producer.send(record).get();
  }

  /** Writes records with the values 0, 1, 2 and so on, to each partition in turn. */
  void feed(String topic, int count) {
    for (int i = 0; i < count; i++) {
      producer.send(
          new ProducerRecord<>(name + "." + topic, i % 2, null, String.valueOf(i).getBytes(UTF_8)));
    }
    producer.flush();
  }

  /** Writes a control record. Single quotes stand for double ones. */
  void write(boolean paused, String queues) throws Exception {
    String state =
        "{'generation':%d,'paused':%b,'queues':{%s}}".formatted(++generation, paused, queues);
    control(0, "shop", state.replace('\'', '"'));
  }

  void control(int partition, String key, String value) throws Exception {
    send(
        new ProducerRecord<>(
            name + ".control", partition, key.getBytes(UTF_8), value.getBytes(UTF_8)));
  }

  /** Gives the heartbeat that says that the last control record is in effect. */
  Json obeyed() {
    return beat(beat -> Long.valueOf(generation).equals(beat.count("generation")));
  }

  Json order(boolean paused, String queues) throws Exception {
    write(paused, queues);
    return obeyed();
  }

  /** The latest heartbeat, once the condition holds of that. */
  Json beat(Predicate<Json> condition) {
    List<Json> beats = read.get("heartbeats");
    eventually(() -> !all("heartbeats").isEmpty() && condition.test(beats.get(beats.size() - 1)));
    return beats.get(beats.size() - 1);
  }

  /** Lets time pass, as the application counts it. The first beat may have been on its way. */
  Json letBeat(int times) {
    var reader = readers.computeIfAbsent("heartbeats", this::reader);
    long before =
        reader.endOffsets(partitions("heartbeats")).values().stream().reduce(0L, Long::sum);
    return beat(beat -> read.get("heartbeats").size() >= before + times);
  }

  Json first(String topic, Predicate<Json> condition) {
    eventually(() -> all(topic).stream().anyMatch(condition));
    return all(topic).stream().filter(condition).findFirst().orElseThrow();
  }

  List<Json> all(String topic) {
    List<Json> events = read.computeIfAbsent(topic, absent -> new ArrayList<>());
    readers
        .computeIfAbsent(topic, this::reader)
        .poll(Duration.ofMillis(10))
        .forEach(record -> events.add(Json.parse(record.value())));
    return events;
  }

  static Json queue(Json event, String name) {
    List<Json> found =
        event.objects("queues").stream().filter(queue -> name.equals(queue.text("name"))).toList();
    assertThat(found).as("the queue %s in %s", name, event).hasSize(1);
    return found.get(0);
  }

  @Override
  public void afterEach(ExtensionContext test) {
    if (context != null) {
      context.close();
    }
    readers.values().forEach(Consumer::close);
    producer.close();
  }

  private Consumer<byte[], byte[]> reader(String topic) {
    var reader =
        kafka.reader(
            "test-" + topic, Map.of("auto.offset.reset", "earliest", "fetch.max.wait.ms", 50));
    reader.assign(partitions(topic));
    return reader;
  }

  private List<TopicPartition> partitions(String topic) {
    return List.of(
        new TopicPartition(name + "." + topic, 0), new TopicPartition(name + "." + topic, 1));
  }
}
