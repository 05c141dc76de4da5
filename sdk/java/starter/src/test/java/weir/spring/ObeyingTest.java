package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.Rig.eventually;
import static weir.spring.Rig.queue;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.kafka.annotation.KafkaListener;

class ObeyingTest {
  @RegisterExtension final Rig rig = new Rig();

  static class App {
    final Queue<String> taken = new ConcurrentLinkedQueue<>();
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
    rig.topics("control", "work");
    return rig.start(App.class, properties).getBean(App.class);
  }

  private static boolean keepsTheJvmAlive() {
    return Thread.getAllStackTraces().keySet().stream()
        .anyMatch(thread -> !thread.isDaemon() && thread.getName().startsWith("weir-"));
  }

  @Test
  void pausesAfterTheRecordInHandAndSurvivesAnEarlyResume() throws Exception {
    App app = start("spring.kafka.consumer.max-poll-records=20");
    app.mayEnd.drainPermits();
    rig.feed("work", 100);
    eventually(() -> app.taken.size() == 1);
    rig.write(true, "");
    eventually(() -> rig.isPausing("work"));
    assertThat(queue(rig.letBeat(2), "work").flag("paused")).isFalse();
    app.mayEnd.release();
    assertThat(queue(rig.obeyed(), "work").flag("paused")).isTrue();
    assertThat(app.taken).hasSize(1);

    // Lifted while the handler runs, the pause stays on the container until its consumer rests.
    rig.order(false, "");
    eventually(() -> app.taken.size() == 2);
    rig.write(true, "");
    eventually(() -> rig.isPausing("work"));
    rig.write(false, "");
    rig.letBeat(3);
    assertThat(rig.container("work").isPauseRequested()).isTrue();
    app.mayEnd.release(1_000);
    rig.obeyed();
    eventually(() -> app.taken.size() >= 100);
    assertThat(app.taken).hasSize(100).doesNotHaveDuplicates();
  }

  @Test
  void losesNoRecordThatKafkaCommitsByItself() throws Exception {
    App app = start("spring.kafka.consumer.enable-auto-commit=true");
    app.mayEnd.drainPermits();
    rig.feed("work", 100);
    eventually(() -> app.taken.size() == 1);
    rig.write(false, "'work':{'instances':{'a':2}}");
    eventually(() -> !rig.container("work").isRunning());
    app.mayEnd.release(1_000);
    eventually(() -> app.taken.stream().distinct().count() == 100);
  }

  @Test
  void neitherLiftsTheApplicationsPauseNorLetsItLiftWeirs() throws Exception {
    final App app = start();
    // One that is resumed as it joins may handle a record before it is paused again.
    rig.assigned("work");
    rig.order(false, "");
    rig.container("work").pause();
    rig.order(true, "");
    rig.order(false, "");
    assertThat(rig.container("work").isPauseRequested()).isTrue();

    rig.order(true, "");
    rig.feed("work", 10);
    rig.container("work").resume();
    rig.letBeat(5);
    assertThat(app.taken).isEmpty();
    rig.order(false, "");
    eventually(() -> app.taken.size() == 10);
  }

  @Test
  void startsNoListenerThatTheApplicationHasNot() throws Exception {
    final App app = start("auto=false");
    rig.feed("work", 10);
    assertThat(queue(rig.order(true, "'work':{'instances':{'a':2}}"), "work").count("consumers"))
        .isZero();

    rig.container("work").start();
    rig.beat(
        beat -> queue(beat, "work").count("consumers") == 2 && queue(beat, "work").flag("paused"));
    rig.container("work").stop();
    rig.order(false, "'work':{'instances':{'a':1}}");
    assertThat(queue(rig.letBeat(4), "work").count("consumers")).isZero();
    assertThat(app.taken).isEmpty();
  }

  @Test
  void keepsTheJvmAliveOnlyWhileWeirWantsNoConsumers() throws Exception {
    rig.topics("control", "work").write(false, "'work':{'instances':{'a':0}}");
    final var context = rig.start(App.class);
    assertThat(queue(rig.obeyed(), "work").count("consumers")).isZero();
    assertThat(keepsTheJvmAlive()).isTrue();
    rig.order(false, "");
    eventually(() -> !keepsTheJvmAlive());

    rig.order(false, "'work':{'instances':{'a':0}}");
    context.close();
    eventually(
        () ->
            Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> thread.getName().startsWith("weir-")));
  }

  @Test
  void holdsUntilTheControlTopicExistsIfToldTo() throws Exception {
    rig.topics("work").feed("work", 10);
    App app =
        rig.start(App.class, "weir.obey=or-hold", "weir.control-timeout=0s").getBean(App.class);
    assertThat(rig.letBeat(5).text("status")).isEqualTo("starting");
    assertThat(app.taken).isEmpty();
    rig.topics("control");
    eventually(() -> app.taken.size() == 10);
  }

  @Test
  void ignoresTheControlStateIfToldTo() throws Exception {
    rig.topics("control", "work").write(true, "");
    rig.feed("work", 10);
    App app = rig.start(App.class, "weir.obey=never").getBean(App.class);
    eventually(() -> app.taken.size() == 10);
    assertThat(rig.letBeat(2).has("generation")).isFalse();
  }

  @Test
  void readsItsOrdersAnewWhenTheContextIsRestarted() throws Exception {
    rig.topics("control", "work");
    var context = rig.start(App.class);
    rig.order(false, "'work':{'instances':{'a':0}}");
    context.stop();
    rig.beat(beat -> beat.text("status").equals("stopping"));

    rig.feed("work", 10);
    rig.write(true, "");
    context.start();
    assertThat(queue(rig.obeyed(), "work").fields())
        .containsEntry("consumers", 1)
        .containsEntry("paused", true);
    App app = context.getBean(App.class);
    assertThat(app.taken).isEmpty();
    rig.order(false, "");
    eventually(() -> app.taken.size() == 10);
  }
}
