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
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.context.annotation.ImportCandidates;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.wire.Connection;
import weir.spring.wire.Json;

/**
 * Runs an application on real Kafka, as the instance {@code a} of the service {@code shop}. No Weir
 * runs: the test writes Weir's control records (which pause and scale queues) and retry commands
 * itself. The conformance suite, which all clients share, uses the real Weir; these tests cover
 * what is particular to Spring.
 */
final class TestApplication implements AfterEachCallback {
  private static final Duration TIMEOUT = Duration.ofMinutes(3);

  /** The prefix of every topic and group, which listeners can use as {@code ${test}}. */
  final String name = "java-" + UUID.randomUUID();

  final String brokers;
  final Connection kafka;
  private final Producer<byte[], byte[]> producer;
  private final Map<String, Consumer<byte[], byte[]>> readers = new HashMap<>();
  private final Map<String, List<Json>> read = new HashMap<>();
  private ConfigurableApplicationContext context;
  private long generation;
  private long attempts;
  private String unusedPackages = "cloud|integration|validation|actuate|micrometer";

  @EnableAutoConfiguration
  static class Boot {}

  TestApplication() {
    this(
        Objects.requireNonNull(
            System.getenv("WEIR_BROKERS"),
            "WEIR_BROKERS is not set: dev/stack up && eval \"$(dev/stack env)\""));
  }

  TestApplication(String brokers) {
    this.brokers = brokers;
    kafka = new Connection(Map.of("bootstrap.servers", brokers));
    producer =
        kafka.writer(
            "test",
            Map.of("linger.ms", 0, "max.request.size", 8 << 20, "compression.type", "gzip"));
  }

  /**
   * Lists the auto-configurations to exclude. Spring Cloud Stream and Boot's metrics are on the
   * class path for a few tests, and would slow every other start.
   */
  private String unusedConfigurations() {
    return ImportCandidates.load(AutoConfiguration.class, null).getCandidates().stream()
        .filter(name -> name.matches(".*\\.(" + unusedPackages + ")\\..*"))
        .collect(Collectors.joining(","));
  }

  /** Makes the application start with Boot's metrics. */
  TestApplication withMetrics() {
    unusedPackages = "cloud|integration|validation";
    return this;
  }

  static void eventually(Callable<Boolean> condition) {
    Awaitility.await()
        .atMost(TIMEOUT)
        .pollInterval(Duration.ofMillis(10))
        .pollInSameThread()
        // Spring copies a consumer's partitions while the consumer changes them.
        .ignoreException(ConcurrentModificationException.class)
        .until(condition);
  }

  /**
   * Creates these topics and, the first time, those for heartbeats and registrations, each with two
   * partitions.
   */
  TestApplication createTopics(String... topics) throws Exception {
    List<String> all = new ArrayList<>(Arrays.asList(topics));
    if (read.putIfAbsent("heartbeats", new ArrayList<>()) == null) {
      all.addAll(List.of("heartbeats", "registrations"));
    }
    try (Admin admin = admin()) {
      admin
          .createTopics(
              all.stream().map(topic -> new NewTopic(name + "." + topic, 2, (short) 1)).toList())
          .all()
          .get();
      // This returns once each partition has a leader. An earlier write can stall an idempotent
      // producer.
      Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
      all.forEach(topic -> partitions(topic).forEach(one -> ends.put(one, OffsetSpec.latest())));
      Awaitility.await()
          .atMost(TIMEOUT)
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
                "spring.autoconfigure.exclude=" + unusedConfigurations(),
                "spring.application.name=shop",
                "spring.kafka.bootstrap-servers=" + brokers,
                "spring.kafka.consumer.group-id=" + name,
                "spring.kafka.consumer.auto-offset-reset=earliest",
                "spring.kafka.consumer.heartbeat-interval=100ms",
                // A consumer that closes waits for its last fetch.
                "spring.kafka.consumer.fetch-max-wait=100ms",
                // A group waits this long for a consumer that was closed as it joined.
                "spring.kafka.consumer.properties.session.timeout.ms=15000",
                "weir.control-timeout=" + TIMEOUT,
                "weir.instance=a",
                "weir.heartbeat-interval=100ms")
            .properties(properties)
            // Spring Cloud Stream is on every test's class path, and would replace Boot's default
            // deserializers even in the applications that do not use it.
            .initializers(
                started ->
                    started
                        .getEnvironment()
                        .getPropertySources()
                        .remove("kafkaBinderDefaultProperties"))
            // These must take precedence over the variables WEIR_PREFIX and WEIR_BROKERS.
            // A test sets test-weir-brokers to give the starter other brokers than the listeners,
            // and test-weir-prefix to give it other topics than the test's.
            .run(
                "--weir.prefix=${test-weir-prefix:" + name + "}",
                "--weir.brokers=${test-weir-brokers:" + brokers + "}");
    return context;
  }

  MessageListenerContainer container(String id) {
    return context.getBean(KafkaListenerEndpointRegistry.class).getListenerContainer(id);
  }

  /** Waits until the listener has both partitions of its topic. */
  void awaitAssigned(String id) {
    eventually(() -> container(id).getAssignedPartitions().size() == 2);
  }

  /** Returns whether each of the listener's consumers has been asked to pause. */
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

  /**
   * Writes a control record with the next generation (sequence number). {@code paused} applies to
   * the whole service, and {@code queues} is the content of its JSON object of queues, with single
   * quotes for double ones.
   */
  void writeControl(boolean paused, String queues) throws Exception {
    String state =
        "{'generation':%d,'paused':%b,'queues':{%s}}".formatted(++generation, paused, queues);
    byte[] value = state.replace('\'', '"').getBytes(UTF_8);
    send(new ProducerRecord<>(name + ".control", 0, "shop".getBytes(UTF_8), value));
  }

  /** Writes a command to retry a letter to this topic, as Weir does, and returns the result. */
  Json retry(String topic, Json letter, long timeoutMs) throws Exception {
    heartbeat(any -> true);
    long attempt = ++attempts;
    Json command =
        new Json()
            .put("command", "retry")
            .put("service", "shop")
            .put("instance", "a")
            .put("id", "x")
            .put("attempt", attempt)
            .put("deadline", System.currentTimeMillis() + timeoutMs)
            .put("letter", letter);
    send(
        new ProducerRecord<>(
            name + "." + topic, 1, "shop/retry/x".getBytes(UTF_8), command.bytes()));
    return first("results", result -> result.count("attempt") == attempt);
  }

  /** Sets the size of the largest record that the broker takes on a topic. */
  void setMaxMessageBytes(String topic, int bytes) throws Exception {
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, name + "." + topic);
    var entry = new ConfigEntry("max.message.bytes", String.valueOf(bytes));
    try (Admin admin = admin()) {
      var change = List.of(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
      admin.incrementalAlterConfigs(Map.of(resource, change)).all().get();
      eventually(
          () ->
              entry
                  .value()
                  .equals(
                      admin
                          .describeConfigs(List.of(resource))
                          .all()
                          .get()
                          .get(resource)
                          .get(entry.name())
                          .value()));
    }
  }

  /** Returns the sum of the offsets that the application's default group has committed. */
  long committed() throws Exception {
    try (Admin admin = admin()) {
      var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
      return offsets.values().stream().mapToLong(OffsetAndMetadata::offset).sum();
    }
  }

  Admin admin() {
    return Admin.create(Map.of("bootstrap.servers", brokers));
  }

  /** Returns whether the application's readiness probe would succeed. */
  boolean acceptsTraffic() {
    return context.getBean(ApplicationAvailability.class).getReadinessState()
        == ReadinessState.ACCEPTING_TRAFFIC;
  }

  /** Waits for the heartbeat that reports the last control record as applied. */
  Json awaitApplied() {
    return heartbeat(beat -> Long.valueOf(generation).equals(beat.count("generation")));
  }

  /** Writes a control record, and returns the heartbeat that reports it as applied. */
  Json applyControl(boolean paused, String queues) throws Exception {
    writeControl(paused, queues);
    return awaitApplied();
  }

  /** Waits until the latest heartbeat meets the condition, and returns it. */
  Json heartbeat(Predicate<Json> condition) {
    List<Json> beats = read.get("heartbeats");
    eventually(() -> !all("heartbeats").isEmpty() && condition.test(beats.get(beats.size() - 1)));
    return beats.get(beats.size() - 1);
  }

  /** Waits for this many more heartbeats. The first may already have been on its way. */
  Json awaitHeartbeats(int times) {
    var reader = readers.computeIfAbsent("heartbeats", this::reader);
    long before =
        reader.endOffsets(partitions("heartbeats")).values().stream().reduce(0L, Long::sum);
    return heartbeat(beat -> read.get("heartbeats").size() >= before + times);
  }

  /** Waits for the first event on a topic that meets the condition. */
  Json first(String topic, Predicate<Json> condition) {
    eventually(() -> all(topic).stream().anyMatch(condition));
    return all(topic).stream().filter(condition).findFirst().orElseThrow();
  }

  /** Polls once, and returns all events that have been read from the topic so far. */
  List<Json> all(String topic) {
    List<Json> events = read.computeIfAbsent(topic, absent -> new ArrayList<>());
    readers
        .computeIfAbsent(topic, this::reader)
        .poll(Duration.ofMillis(10))
        .forEach(record -> events.add(Json.parse(record.value())));
    return events;
  }

  /** Returns one queue's entry in a heartbeat or a registration. */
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
