package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.support.Acknowledgment;

/**
 * Tests listeners under a throttle, which the tests write into Weir's control record. No test
 * measures a rate: the conformance suite, which all clients share, does that.
 */
class ThrottlingTest {
  /** At this rate no record is due while a test runs. */
  private static final String CRAWL = "'work':{'rate':0.001}";

  @RegisterExtension final TestApplication testApp = new TestApplication();

  static class Batches {
    final Queue<List<String>> taken = new ConcurrentLinkedQueue<>();
    final AtomicInteger calls = new AtomicInteger();

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work", batch = "true")
    void take(List<String> values, Acknowledgment acknowledgment) {
      if (calls.incrementAndGet() == 3) {
        throw new IllegalStateException("the third batch fails once");
      }
      taken.add(values);
      acknowledgment.acknowledge();
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "spring.kafka.listener.concurrency=1",
        "spring.kafka.producer.transaction-id-prefix=${test}"
      })
  void cutsPollsIntoSmallBatches(String property) throws Exception {
    testApp.createTopics("control", "work").feed("work", 100);
    testApp.writeControl(false, "'work':{'rate':100}");
    Batches app =
        testApp
            .start(Batches.class, "spring.kafka.listener.ack-mode=manual", property)
            .getBean(Batches.class);
    eventually(() -> testApp.committed() == 100);
    assertThat(app.taken).allMatch(batch -> batch.size() <= 30);
    assertThat(app.taken.stream().flatMap(List::stream)).hasSize(100).doesNotHaveDuplicates();
    var beat = testApp.heartbeat(now -> queue(now, "work").count("processed") == 100);
    assertThat(queue(beat, "work").count("failed")).isBetween(1L, 30L);
  }

  @Test
  void holdsBackTheRestOfThePollAndLosesNone() throws Exception {
    testApp.createTopics("control", "work").feed("work", 100);
    Records app = testApp.start(Records.class).getBean(Records.class);
    eventually(() -> app.taken.size() == 1);
    testApp.writeControl(false, CRAWL);
    eventually(() -> testApp.isPausing("work"));
    app.mayEnd.release(1_000);
    testApp.awaitApplied();
    eventually(() -> testApp.committed() == 1 && !testApp.isPausing("work"));
    testApp.awaitHeartbeats(5);
    assertThat(queue(testApp.applyControl(true, CRAWL), "work").flag("paused")).isTrue();
    assertThat(app.taken).hasSize(1);

    testApp.applyControl(false, "'work':{'rate':50,'instances':{'a':2}}");
    eventually(() -> app.taken.size() >= 20);
    testApp.applyControl(false, "'work':{'instances':{'a':2}}");
    eventually(() -> testApp.committed() == 100);
    assertThat(app.taken).hasSize(100).doesNotHaveDuplicates();
  }

  @Test
  void keepsKafkaFromCommittingRecordsThatWait() throws Exception {
    testApp.createTopics("control", "work").feed("work", 100);
    testApp.writeControl(false, "'work':{'rate':20}");
    Records app =
        testApp
            .start(
                Records.class,
                "spring.kafka.consumer.enable-auto-commit=true",
                "spring.kafka.consumer.auto-commit-interval=10ms")
            .getBean(Records.class);
    app.mayEnd.release(1_000);
    eventually(() -> testApp.committed() > 0);
    testApp.applyControl(false, CRAWL);
    testApp.awaitHeartbeats(3);
    assertThat(testApp.committed()).isLessThanOrEqualTo(app.taken.size());
    testApp.applyControl(false, "");
    eventually(() -> testApp.committed() == 100);
    assertThat(app.taken).hasSize(100).doesNotHaveDuplicates();
  }

  static class Records {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();

    /** Each call of the listener takes a permit, so a test can keep a record in progress. */
    final Semaphore mayEnd = new Semaphore(0);

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(String value) throws InterruptedException {
      taken.add(value);
      mayEnd.acquire();
    }
  }
}
