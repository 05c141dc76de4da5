package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Tests how a listener follows the pauses and consumer counts in Weir's control records. The tests
 * write those themselves: {@code writeControl(paused, queues)} writes one, and {@code applyControl}
 * also waits for the heartbeat that confirms it. The instance is named {@code a}.
 */
class ObeyingTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  // The property "test" is testApp.name, which starts the name of every topic.
  static class App {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();

    /** Each call of the listener takes a permit, so a test can keep a record in progress. */
    final Semaphore mayEnd = new Semaphore(1_000_000);

    @KafkaListener(
        id = "work",
        idIsGroup = false,
        topics = "${test}.work",
        autoStartup = "${auto:true}")
    void take(String value) throws InterruptedException {
      taken.add(value);
      mayEnd.acquire();
    }
  }

  private App start(String... properties) throws Exception {
    testApp.createTopics("control", "work");
    return testApp.start(App.class, properties).getBean(App.class);
  }

  private static boolean keepsTheJvmAlive() {
    return Thread.getAllStackTraces().keySet().stream()
        .anyMatch(thread -> !thread.isDaemon() && thread.getName().startsWith("weir-"));
  }

  @Test
  void pausesAfterTheRecordInHandAndSurvivesAnEarlyResume() throws Exception {
    App app = start("spring.kafka.consumer.max-poll-records=20");
    app.mayEnd.drainPermits();
    testApp.feed("work", 100);
    eventually(() -> app.taken.size() == 1);
    testApp.writeControl(true, "");
    eventually(() -> testApp.isPausing("work"));
    assertThat(queue(testApp.awaitHeartbeats(2), "work").flag("paused")).isFalse();
    app.mayEnd.release();
    assertThat(queue(testApp.awaitApplied(), "work").flag("paused")).isTrue();
    assertThat(app.taken).hasSize(1);

    // A pause that is lifted during a handler stays on the container until its consumer pauses.
    testApp.applyControl(false, "");
    eventually(() -> app.taken.size() == 2);
    testApp.writeControl(true, "");
    eventually(() -> testApp.isPausing("work"));
    testApp.writeControl(false, "");
    testApp.awaitHeartbeats(3);
    assertThat(testApp.isPausing("work")).isTrue();
    app.mayEnd.release(1_000);
    testApp.awaitApplied();
    eventually(() -> app.taken.size() >= 100);
    assertThat(app.taken).hasSize(100).doesNotHaveDuplicates();
  }

  @Test
  void endsItsPauseOnceTheTopicIsReadAgainAndHasNoRecord() throws Exception {
    final App app = start();
    testApp.applyControl(true, "");
    try (Admin admin = testApp.admin()) {
      admin.deleteTopics(List.of(testApp.name + ".control")).all().get();
    }
    assertThat(queue(testApp.heartbeat(now -> now.has("problem")), "work").flag("paused")).isTrue();
    testApp.createTopics("control").feed("work", 1);
    eventually(() -> app.taken.size() == 1);
  }

  @Test
  void losesNoRecordThatKafkaCommitsByItself() throws Exception {
    App app = start("spring.kafka.consumer.enable-auto-commit=true");
    app.mayEnd.drainPermits();
    testApp.feed("work", 100);
    eventually(() -> app.taken.size() == 1);
    testApp.writeControl(false, "'work':{'instances':{'a':2}}");
    // Scaling restarts the container, here with polled records still unhandled.
    eventually(() -> !testApp.container("work").isChildRunning());
    app.mayEnd.release(1_000);
    eventually(() -> app.taken.stream().distinct().count() == 100);
  }

  @Test
  void neitherLiftsTheApplicationsPauseNorLetsItLiftWeirs() throws Exception {
    final App app = start();
    testApp.awaitAssigned("work");
    testApp.applyControl(false, "");
    testApp.container("work").pause();
    testApp.applyControl(true, "");
    testApp.applyControl(false, "");
    assertThat(testApp.container("work").isPauseRequested()).isTrue();
    testApp.heartbeat(beat -> queue(beat, "work").has("pausedByApplication"));

    testApp.applyControl(true, "");
    testApp.feed("work", 10);
    testApp.container("work").resume();
    testApp.awaitHeartbeats(5);
    testApp.heartbeat(beat -> !queue(beat, "work").has("pausedByApplication"));
    assertThat(app.taken).isEmpty();

    // A circuit breaker opens during Weir's pause, and looks at the container first.
    assertThat(testApp.container("work").isPauseRequested()).isFalse();
    testApp.container("work").pause();
    testApp.applyControl(false, "");
    testApp.awaitHeartbeats(3);
    assertThat(app.taken).isEmpty();

    testApp.applyControl(true, "");
    var partition = new TopicPartition(testApp.name + ".work", 0);
    testApp.container("work").pausePartition(partition);
    testApp.container("work").resume();
    testApp.applyControl(false, "");
    eventually(() -> app.taken.size() >= 5);
    testApp.awaitHeartbeats(3);
    assertThat(app.taken).containsExactly("1", "3", "5", "7", "9");

    // The partition's pause outlasts the consumer, and a stop counts while Weir closes another.
    testApp.applyControl(false, "'work':{'consumers':0}");
    app.mayEnd.drainPermits();
    testApp.applyControl(false, "");
    testApp.feed("work", 2);
    eventually(() -> app.taken.size() == 6);
    assertThat(testApp.container("work").isPartitionPaused(partition)).isTrue();
    testApp.writeControl(false, "'work':{'consumers':0}");
    eventually(() -> !testApp.container("work").isChildRunning());
    testApp.container("work").stop();
    app.mayEnd.release(1_000);
    assertThat(queue(testApp.applyControl(false, ""), "work").count("consumers")).isZero();
    testApp.container("work").resumePartition(partition);
    testApp.container("work").start();
    eventually(() -> app.taken.size() == 12);
  }

  static class PausesItsConsumer {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(ConsumerRecord<String, String> record, Consumer<?, ?> consumer) {
      if (record.partition() == 0) {
        consumer.pause(List.of(new TopicPartition(record.topic(), 0)));
      }
      taken.add(record.value());
    }
  }

  @Test
  void keepsStopAtTheStartAndPauseOnTheConsumerItself() throws Exception {
    testApp.createTopics("work").feed("work", 1);
    // With or-hold, listeners wait for the control state even while its topic does not exist.
    final Queue<String> taken =
        testApp
            .start(PausesItsConsumer.class, "weir.obey=or-hold")
            .getBean(PausesItsConsumer.class)
            .taken;
    testApp.container("work").stop();
    testApp.createTopics("control");
    assertThat(queue(testApp.applyControl(false, ""), "work").count("consumers")).isZero();

    testApp.container("work").start();
    eventually(() -> taken.size() == 1);
    testApp.applyControl(true, "");
    testApp.feed("work", 4);
    testApp.applyControl(false, "");
    eventually(() -> taken.size() >= 3);
    testApp.awaitHeartbeats(3);
    assertThat(taken).containsExactly("0", "1", "3");
  }

  static class FailingBatches {
    final AtomicInteger calls = new AtomicInteger();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work", batch = "true")
    void take(List<String> values) {
      calls.incrementAndGet();
      throw new IllegalStateException("the database is down");
    }

    @Bean
    DefaultErrorHandler forEver() {
      return new DefaultErrorHandler(new FixedBackOff(10, FixedBackOff.UNLIMITED_ATTEMPTS));
    }
  }

  @Test
  void pausesListenerWhoseBatchIsRepeatedForEver() throws Exception {
    testApp.createTopics("control", "work").feed("work", 1);
    AtomicInteger calls = testApp.start(FailingBatches.class).getBean(FailingBatches.class).calls;
    eventually(() -> calls.get() > 1);
    testApp.applyControl(true, "");
    int before = calls.get();
    testApp.awaitHeartbeats(3);
    assertThat(calls).hasValue(before);
    testApp.applyControl(false, "");
    eventually(() -> calls.get() > before + 1);
    assertThat(testApp.committed()).isZero();
  }

  @Test
  void startsNoListenerThatTheApplicationHasNot() throws Exception {
    final App app = start("auto=false");
    testApp.feed("work", 10);
    assertThat(
            queue(testApp.applyControl(true, "'work':{'instances':{'a':2}}"), "work")
                .count("consumers"))
        .isZero();

    testApp.container("work").start();
    testApp.heartbeat(
        beat -> queue(beat, "work").count("consumers") == 2 && queue(beat, "work").flag("paused"));
    testApp.container("work").stop();
    testApp.applyControl(false, "'work':{'instances':{'a':1}}");
    assertThat(queue(testApp.awaitHeartbeats(4), "work").count("consumers")).isZero();
    assertThat(app.taken).isEmpty();
  }

  @Test
  void keepsTheJvmAliveOnlyWhileWeirWantsNoConsumers() throws Exception {
    testApp.createTopics("control", "work").writeControl(false, "'work':{'instances':{'a':0}}");
    final var context = testApp.start(App.class);
    assertThat(queue(testApp.awaitApplied(), "work").count("consumers")).isZero();
    // Without its consumer threads, an application may have nothing else to keep it running.
    assertThat(keepsTheJvmAlive()).isTrue();
    testApp.applyControl(false, "");
    eventually(() -> !keepsTheJvmAlive());

    testApp.applyControl(false, "'work':{'instances':{'a':0}}");
    context.close();
    eventually(
        () ->
            Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> thread.getName().startsWith("weir-")));
  }

  @Test
  void holdsUntilTheControlTopicExistsIfToldTo() throws Exception {
    testApp.createTopics("work").feed("work", 10);
    // By default, listeners run while the control topic does not exist. With or-hold they wait,
    // even past the control timeout, after which a slow read is only reported as a problem.
    App app =
        testApp.start(App.class, "weir.obey=or-hold", "weir.control-timeout=0s").getBean(App.class);
    assertThat(testApp.awaitHeartbeats(5).text("status")).isEqualTo("starting");
    assertThat(app.taken).isEmpty();
    testApp.createTopics("control");
    eventually(() -> app.taken.size() == 10);
  }

  @Test
  void ignoresTheControlStateIfToldTo() throws Exception {
    testApp.createTopics("control", "work").writeControl(true, "");
    testApp.feed("work", 10);
    App app = testApp.start(App.class, "weir.obey=never").getBean(App.class);
    eventually(() -> app.taken.size() == 10);
    assertThat(testApp.awaitHeartbeats(2).has("generation")).isFalse();
  }

  @Test
  void rereadsTheControlStateWhenTheContextIsRestarted() throws Exception {
    testApp.createTopics("control", "work");
    var context = testApp.start(App.class);
    testApp.applyControl(false, "'work':{'instances':{'a':0}}");
    context.stop();
    testApp.heartbeat(beat -> beat.text("status").equals("stopping"));

    testApp.feed("work", 10);
    testApp.writeControl(true, "");
    context.start();
    assertThat(queue(testApp.awaitApplied(), "work").fields())
        .containsEntry("consumers", 1)
        .containsEntry("paused", true);
    App app = context.getBean(App.class);
    assertThat(app.taken).isEmpty();
    testApp.applyControl(false, "");
    eventually(() -> app.taken.size() == 10);
  }
}
