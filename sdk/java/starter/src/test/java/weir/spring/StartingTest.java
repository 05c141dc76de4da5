package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import weir.spring.wire.Json;

/**
 * Tests what an instance does at startup, before and just after it reads its control state: the
 * record in which Weir pauses and scales it. The instance is {@code a} of the service {@code shop}.
 * In a record, {@code unlisted} is the consumer count of any instance that {@code instances} does
 * not name.
 */
class StartingTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  // The property "test" is testApp.name, which starts the name of every topic.
  static class App {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(String value) {
      taken.add(value);
    }

    @Bean
    RetryHandler retries() {
      return retry -> taken.add("retry " + retry.payload());
    }
  }

  @Test
  void consumesNothingAsNewcomerToQueueThatIsScaledToZero() throws Exception {
    testApp.createTopics("control", "work").feed("work", 10);
    // The first argument says whether the whole service is paused.
    testApp.writeControl(false, "'work':{'consumers':0,'unlisted':0,'instances':{'b':0}}");
    App app = testApp.start(App.class).getBean(App.class);
    assertThat(queue(testApp.awaitApplied(), "work").count("consumers")).isZero();
    Json withoutUnlisted =
        testApp.applyControl(false, "'work':{'consumers':0,'instances':{'b':0}}");
    assertThat(queue(withoutUnlisted, "work").count("consumers")).isZero();
    assertThat(app.taken).isEmpty();

    Json beat =
        testApp.applyControl(false, "'work':{'consumers':2,'unlisted':2,'instances':{'b':2}}");
    assertThat(queue(beat, "work").count("consumers")).isEqualTo(2);
    eventually(() -> app.taken.size() >= 10);
  }

  @Test
  void holdsPastTheTimeoutWhileTheEndOfTheControlTopicIsHidden() throws Exception {
    testApp.createTopics("control", "control.shop", "work", "results").feed("work", 10);
    try (var weir = openTransaction()) {
      testApp.writeControl(true, "");
      // After this timeout, the instance reports the slow read as a problem, but goes on waiting.
      final App app = testApp.start(App.class, "weir.control-timeout=100ms").getBean(App.class);
      Json beat = testApp.heartbeat(now -> now.has("problem") || now.text("status").equals("up"));
      assertThat(beat.fields())
          .containsEntry("status", "starting")
          .containsEntry("ready", false)
          .doesNotContainKey("generation");
      assertThat(beat.text("problem")).contains(testApp.name + ".control", "no listener consumes");
      assertThat(testApp.acceptsTraffic()).isFalse();
      // A starting instance answers a command to retry a letter without running its handler.
      Json result = testApp.retry("control.shop", new Json().put("payload", 1), 60_000);
      assertThat(result.text("exception")).isEqualTo("NotStarted");

      weir.abortTransaction();
      assertThat(queue(testApp.awaitApplied(), "work").flag("paused")).isTrue();
      testApp.heartbeat(now -> now.flag("ready") && !now.has("problem"));
      assertThat(testApp.acceptsTraffic()).isTrue();
      assertThat(app.taken).isEmpty();
    }
  }

  @Test
  void staysReadyForHttpOnlyIfTheSilentBrokersAreTheListenersOwn() throws Exception {
    testApp.createTopics("control", "work").feed("work", 10);
    try (var silent = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"))) {
      String address = "127.0.0.1:" + silent.getLocalPort();
      // The test application passes this property on as weir.brokers.
      String silentWeirBrokers = "test-weir-brokers=" + address;
      var context = testApp.start(App.class, silentWeirBrokers, "weir.control-timeout=0s");
      assertThat(testApp.acceptsTraffic()).isFalse();
      Problems problems = context.getBean(Components.class).problems;
      eventually(() -> problems.text() != null);
      assertThat(problems.text()).contains("no listener consumes", "no broker answers");
      assertThat(testApp.acceptsTraffic()).isFalse();
      assertThat(testApp.container("work").isChildRunning()).isFalse();
      context.close();

      testApp.start(App.class, silentWeirBrokers, "spring.kafka.bootstrap-servers=" + address);
      eventually(testApp::acceptsTraffic);
      assertThat(testApp.container("work").isChildRunning()).isFalse();
    }
  }

  @Test
  void takesRetriesFromTheServicesTopicAlsoIfThatAppearsLater() throws Exception {
    testApp.createTopics("control", "work", "results");
    // With "retry-topic" the client says that it reads retry commands from control.shop, with
    // "replay" that it gives a retried Kafka record to its queue's listener, and with
    // "unlisted-share" that it obeys `unlisted`.
    final App app = testApp.start(App.class).getBean(App.class);
    assertThat(testApp.first("registrations", any -> true).fields().get("capabilities"))
        .hasToString("[retry-topic, replay, unlisted-share, throttle]");
    assertThat(testApp.awaitHeartbeats(2).has("problem")).isFalse();

    // Weir creates the topic and writes the first command before any instance has seen the topic.
    testApp.createTopics("control.shop");
    assertThat(testApp.retry("control.shop", new Json().put("payload", 1), 60_000).flag("ok"))
        .isTrue();
    assertThat(app.taken).containsExactly("retry 1");
  }

  @Test
  void takesRetriesFromTheTopicThatItIsGivenAndClaimsNoOther() throws Exception {
    testApp.createTopics("control", "work", "results", "custom");
    // weir.control-topic names another topic for retry commands, which rules out the capabilities
    // "retry-topic" and "replay". With weir.obey=never the client ignores its control state, which
    // rules out the other two.
    testApp.start(App.class, "weir.control-topic=" + testApp.name + ".custom", "weir.obey=never");
    assertThat(testApp.retry("custom", new Json().put("payload", 1), 60_000).flag("ok")).isTrue();
    assertThat(testApp.first("registrations", any -> true).fields().get("capabilities"))
        .hasToString("[]");
  }

  /**
   * Opens a transaction on the control topic. Until it ends, a reader of committed records sees
   * nothing that is written later.
   */
  private Producer<byte[], byte[]> openTransaction() throws Exception {
    var producer =
        testApp.kafka.writer(
            "weir", Map.of("transactional.id", testApp.name, "transaction.timeout.ms", 600_000));
    producer.initTransactions();
    producer.beginTransaction();
    producer.send(new ProducerRecord<>(testApp.name + ".control", 0, new byte[] {'x'}, null)).get();
    return producer;
  }
}
