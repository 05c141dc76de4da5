package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.cloud.stream.binding.BindingsLifecycleController;
import org.springframework.cloud.stream.config.ConsumerEndpointCustomizer;
import org.springframework.cloud.stream.config.ListenerContainerCustomizer;
import org.springframework.context.annotation.Bean;
import org.springframework.integration.kafka.inbound.KafkaMessageDrivenChannelAdapter;
import org.springframework.kafka.annotation.EnableKafkaStreams;
import org.springframework.kafka.config.StreamsBuilderFactoryBean;
import org.springframework.kafka.config.StreamsBuilderFactoryBeanConfigurer;
import org.springframework.kafka.listener.AbstractMessageListenerContainer;
import weir.spring.wire.Json;

/** Tests that Kafka Streams topologies and Spring Cloud Stream bindings obey Weir. */
class FrameworksTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  // The property "test" is testApp.name, which starts the name of every topic.
  @EnableKafkaStreams
  static class App {
    final Set<String> customized = ConcurrentHashMap.newKeySet();
    final AtomicInteger bound = new AtomicInteger();
    final AtomicInteger entered = new AtomicInteger();
    final Semaphore mayLeave = new Semaphore(0);
    final AtomicLong counted = new AtomicLong();

    @Bean
    Object topology(StreamsBuilder builder, @Value("${test}") String test) {
      builder.stream(test + ".work", Consumed.with(Serdes.String(), Serdes.String()))
          .peek(
              (key, value) -> {
                entered.incrementAndGet();
                mayLeave.acquireUninterruptibly();
              })
          .groupByKey(Grouped.with(Serdes.String(), Serdes.String()))
          .count(
              Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("counts"))
                  .withLoggingDisabled())
          .toStream()
          .foreach((key, count) -> counted.set(count));
      return builder;
    }

    @Bean
    Consumer<String> orders() {
      return value -> bound.incrementAndGet();
    }

    @Bean
    Consumer<String> evict() {
      return value -> {};
    }

    @Bean
    ListenerContainerCustomizer<AbstractMessageListenerContainer<?, ?>> containers() {
      return (container, destination, group) -> customized.add("container");
    }

    @Bean
    ConsumerEndpointCustomizer<KafkaMessageDrivenChannelAdapter<?, ?>> endpoints() {
      return (endpoint, destination, group) -> customized.add("endpoint");
    }

    @Bean
    StreamsBuilderFactoryBeanConfigurer streams() {
      return bean -> bean.setKafkaStreamsCustomizer(streams -> customized.add("streams"));
    }
  }

  private void feed() throws Exception {
    testApp.send(new ProducerRecord<>(testApp.name + ".work", 0, new byte[] {'k'}, new byte[1]));
  }

  @Test
  void topologiesAndBindingsObeyAndKeepWhatTheApplicationSet(@TempDir Path state) throws Exception {
    testApp.createTopics("control", "work").writeControl(true, "");
    feed();
    String name = testApp.name;
    // The empty `spring.autoconfigure.exclude` enables Spring Cloud Stream.
    var context =
        testApp.start(
            App.class,
            "spring.autoconfigure.exclude=",
            "spring.kafka.streams.application-id=" + name,
            "spring.kafka.streams.state-dir=" + state,
            "spring.kafka.streams.properties.commit.interval.ms=3600000",
            "spring.kafka.streams.properties.fetch.max.wait.ms=100",
            "spring.cloud.function.definition=orders;evict",
            "spring.cloud.stream.default.destination=" + name + ".work",
            "spring.cloud.stream.bindings.orders-in-0.group=" + name + ".binding");
    App app = context.getBean(App.class);
    try {
      startsPaused(app);
      pausesOnlyAtRest(app);
      KafkaStreams streams = context.getBean(StreamsBuilderFactoryBean.class).getKafkaStreams();
      streams.pause();
      testApp.applyControl(false, "");
      feed();
      eventually(() -> app.bound.get() == 2);
      testApp.awaitHeartbeats(5);
      assertThat(app.entered).as("during the application's own pause").hasValue(1);
      streams.resume();
      eventually(() -> app.entered.get() == 2);
      scales(app, context.getBean(BindingsLifecycleController.class));
    } finally {
      app.mayLeave.release(100);
    }
  }

  private void startsPaused(App app) {
    Json beat = testApp.awaitApplied();
    assertThat(beat.objects("queues")).hasSize(3).allMatch(queue -> queue.flag("paused"));
    assertThat(testApp.awaitHeartbeats(5).has("uncontrolled")).isFalse();
    assertThat(app.entered.get() + app.bound.get()).isZero();
    assertThat(app.customized).containsOnly("container", "endpoint", "streams");

    Json registration = testApp.first("registrations", any -> true);
    assertThat(registration.toString()).containsPattern("capabilities[^]]*throttle");
    assertThat(queue(registration, testApp.name).fields()).containsEntry("throttle", false);
    assertThat(queue(registration, "orders-in-0").fields())
        .containsEntry("replay", false)
        .doesNotContainKey("throttle");
  }

  /** A pause waits for the running processor, the flush of the cache, and the commit. */
  private void pausesOnlyAtRest(App app) throws Exception {
    testApp.applyControl(false, "");
    eventually(() -> app.entered.get() == 1 && app.bound.get() == 1);
    testApp.writeControl(true, "");
    testApp.heartbeat(beat -> queue(beat, "orders-in-0").flag("paused"));
    assertThat(queue(testApp.awaitHeartbeats(3), testApp.name).flag("paused")).isFalse();
    app.mayLeave.release(100);
    assertThat(queue(testApp.awaitApplied(), testApp.name).count("processed")).isEqualTo(1);
    assertThat(app.counted).hasValue(1);
    assertThat(testApp.committed()).isEqualTo(1);
  }

  private void scales(App app, BindingsLifecycleController bindings) throws Exception {
    String none = "'%s':{'consumers':0},'orders-in-0':{'consumers':0},'evict-in-0':{'consumers':0}";
    Json beat = testApp.applyControl(false, none.formatted(testApp.name));
    assertThat(queue(beat, testApp.name).count("consumers")).isZero();
    assertThat(queue(beat, "orders-in-0").count("consumers")).isZero();
    assertThat(queue(beat, "evict-in-0").count("consumers")).as("the anonymous group").isOne();

    bindings.stop("orders-in-0");
    feed();
    beat = testApp.applyControl(false, "");
    assertThat(queue(beat, "orders-in-0").count("consumers")).as("while it is stopped").isZero();
    bindings.start("orders-in-0");
    eventually(() -> app.entered.get() == 3 && app.bound.get() == 3);
  }

  @Test
  void streamsApplicationJoinsWithoutSpring(@TempDir Path state) throws Exception {
    testApp.createTopics("control").writeControl(false, "'orders':{'consumers':0}");
    Properties properties = new Properties();
    properties.put("application.id", "orders");
    properties.put("bootstrap.servers", testApp.brokers);
    properties.put("state.dir", state.toString());
    properties.put("weir.service", "shop");
    properties.put("weir.prefix", testApp.name);
    List<URL> jars = new ArrayList<>();
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
      if (!entry.contains("springframework") && !entry.contains("micrometer")) {
        jars.add(Path.of(entry).toUri().toURL());
      }
    }
    // The loader stays open, since Kafka Streams ends its close on another thread.
    var loader = new URLClassLoader(jars.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
    ClassLoader usual = Thread.currentThread().getContextClassLoader();
    Thread.currentThread().setContextClassLoader(loader);
    AutoCloseable streams;
    try {
      var start = loader.loadClass("shop.PlainShop").getMethod("start", Properties.class);
      streams = (AutoCloseable) start.invoke(null, properties);
    } finally {
      Thread.currentThread().setContextClassLoader(usual);
    }
    try {
      assertThat(queue(testApp.awaitApplied(), "orders").count("consumers")).isZero();
      testApp.first("registrations", one -> "orders".equals(queue(one, "orders").text("group")));
    } finally {
      streams.close();
    }
    testApp.heartbeat(beat -> beat.text("status").equals("stopping"));
  }
}
