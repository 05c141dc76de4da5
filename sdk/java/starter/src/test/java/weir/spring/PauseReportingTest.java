package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.annotation.TopicPartition;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.RecordInterceptor;
import org.springframework.scheduling.annotation.EnableScheduling;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import weir.spring.wire.Json;

/**
 * Tests that a heartbeat reports a queue as paused only once all its listener's work has ended. The
 * tests pause and scale queues by writing Weir's control records. A heartbeat confirms one by
 * repeating its {@code generation}.
 */
class PauseReportingTest {
  @RegisterExtension final TestApplication testApp = new TestApplication();

  // The property "test" is testApp.name, which starts the name of every topic.
  @EnableScheduling
  static class Retryable {
    final AtomicInteger calls = new AtomicInteger();
    final Sinks.Empty<Void> retry = Sinks.empty();

    @RetryableTopic
    @KafkaListener(id = "work", groupId = "${test}", topics = "${test}.work")
    Mono<Void> take(ConsumerRecord<String, String> record) {
      calls.incrementAndGet();
      return record.topic().endsWith(".work")
          ? Mono.error(new IllegalStateException("it goes to the retry topic"))
          : retry.asMono();
    }
  }

  @Test
  void stopsAndThrottlesTheRetryTopicsOfListenerWithIt() throws Exception {
    testApp.createTopics("control", "work", "work-retry", "work-dlt").feed("work", 1);
    Retryable app = testApp.start(Retryable.class).getBean(Retryable.class);
    Json registration = testApp.first("registrations", any -> true);
    assertThat(registration.objects("queues")).hasSize(1);
    assertThat(queue(registration, "work").objects("retries"))
        .extracting(retry -> retry.text("group"))
        .containsExactlyInAnyOrder(testApp.name + "-retry", testApp.name + "-dlt");
    eventually(() -> app.calls.get() == 2);

    // The main container is idle, and the work of the retry container goes on.
    // The arguments are whether the whole service is paused, and the JSON of its queues.
    // applyControl, used below, also waits for the heartbeat that confirms the record.
    testApp.writeControl(false, "'work':{'paused':true}");
    eventually(() -> testApp.isPausing("work-retry"));
    Json busy = testApp.awaitHeartbeats(6);
    assertThat(queue(busy, "work").flag("paused")).isFalse();
    assertThat(busy.has("generation")).isFalse();
    app.retry.tryEmitEmpty();
    // The wait for the backoff is no failure.
    assertThat(queue(testApp.awaitApplied(), "work").fields())
        .containsEntry("paused", true)
        .containsEntry("consumers", 1)
        .containsEntry("processed", 1)
        .containsEntry("failed", 1);

    // Spring ends a backoff by resuming its partition.
    testApp.feed("work-retry", 1);
    var partition = new org.apache.kafka.common.TopicPartition(testApp.name + ".work-retry", 0);
    testApp.container("work-retry").pausePartition(partition);
    testApp.container("work-retry").resumePartition(partition);
    testApp.awaitHeartbeats(3);
    testApp.applyControl(false, "'work':{'rate':0.001}");
    testApp.awaitHeartbeats(3);
    // In a control record, 'consumers' is the total, and 'unlisted' is the share of each instance
    // that 'instances' does not name.
    testApp.applyControl(false, "'work':{'consumers':0,'unlisted':0,'rate':0.001}");
    assertThat(testApp.container("work-retry").isChildRunning()).isFalse();
    assertThat(app.calls).hasValue(2);
    testApp.applyControl(false, "");
    eventually(() -> app.calls.get() == 3);
  }

  static class Futures {
    final Queue<CompletableFuture<Void>> running = new ConcurrentLinkedQueue<>();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    CompletableFuture<Void> take(String value) {
      CompletableFuture<Void> work = new CompletableFuture<>();
      running.add(work);
      return work;
    }
  }

  @Test
  void waitsForTheFuturesOfListenerBeforeItCountsAsPausedOrScaled() throws Exception {
    testApp.createTopics("control", "work").feed("work", 1);
    Futures app = testApp.start(Futures.class).getBean(Futures.class);
    eventually(() -> app.running.size() == 1);
    testApp.writeControl(true, "");
    eventually(() -> testApp.isPausing("work"));
    Json beat = testApp.awaitHeartbeats(10);
    assertThat(queue(beat, "work").flag("paused")).isFalse();
    assertThat(beat.has("generation")).isFalse();
    app.running.remove().complete(null);
    assertThat(queue(testApp.awaitApplied(), "work").flag("paused")).isTrue();

    testApp.applyControl(false, "");
    testApp.feed("work", 1);
    eventually(() -> app.running.size() == 1);
    testApp.writeControl(false, "'work':{'consumers':0,'unlisted':0}");
    eventually(() -> testApp.isPausing("work"));
    assertThat(queue(testApp.awaitHeartbeats(5), "work").count("consumers")).isEqualTo(1);
    app.running.remove().complete(null);
    assertThat(queue(testApp.awaitApplied(), "work").count("consumers")).isZero();
    assertThat(testApp.committed()).isEqualTo(2);
  }

  static class ManualAssignment {
    final AtomicInteger taken = new AtomicInteger();

    @KafkaListener(
        id = "work",
        idIsGroup = false,
        topicPartitions = @TopicPartition(topic = "${test}.work", partitions = "0-1"))
    void take(String value) {
      taken.incrementAndGet();
    }
  }

  @Test
  void pausesListenerThatItCannotScaleWhenItsQueueGoesToZero() throws Exception {
    testApp.createTopics("control", "work").feed("work", 10);
    testApp.writeControl(false, "'work':{'consumers':0,'unlisted':0,'instances':{'a':0}}");
    ManualAssignment app = testApp.start(ManualAssignment.class).getBean(ManualAssignment.class);
    assertThat(queue(testApp.awaitApplied(), "work").fields())
        .containsEntry("paused", true)
        .containsEntry("consumers", 1);
    assertThat(app.taken).hasValue(0);

    // No other instance can take over its partitions, so a count of 0 for this instance (a) stops
    // nothing while the total is above 0.
    testApp.applyControl(false, "'work':{'consumers':1,'unlisted':1,'instances':{'a':0,'b':1}}");
    eventually(() -> app.taken.get() == 10);
  }

  /**
   * An application that pauses its container in the listener, and resumes it before the next poll.
   */
  static class BriefPause implements RecordInterceptor<Object, Object> {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();
    @Autowired KafkaListenerEndpointRegistry registry;

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(String value) {
      if (taken.isEmpty()) {
        registry.getListenerContainer("work").pause();
      }
      taken.add(value);
    }

    @Override
    public ConsumerRecord<Object, Object> intercept(
        ConsumerRecord<Object, Object> record, Consumer<Object, Object> consumer) {
      return record;
    }

    @Override
    public void clearThreadState(Consumer<?, ?> consumer) {
      if (taken.size() == 1) {
        registry.getListenerContainer("work").resume();
      }
    }
  }

  @Test
  void keepsContainerRunningThatTheApplicationPausesAndResumesAtOnce() throws Exception {
    testApp.createTopics("control", "work").feed("work", 100);
    BriefPause app =
        testApp
            .start(BriefPause.class, "spring.kafka.consumer.max-poll-records=20")
            .getBean(BriefPause.class);
    eventually(() -> !app.taken.isEmpty());
    eventually(() -> app.taken.size() >= 100 || !testApp.container("work").isRunning());
    assertThat(app.taken).hasSize(100).doesNotHaveDuplicates();
  }
}
