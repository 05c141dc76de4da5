package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static weir.spring.TestApplication.eventually;
import static weir.spring.TestApplication.queue;

import java.nio.file.Path;
import java.util.List;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import weir.spring.StartingTest.App;
import weir.spring.wire.Json;

/**
 * Tests the starter while Weir's topics are missing or forbidden. The broker creates topics by
 * itself, as Kafka does by default, and has ACLs.
 */
class InstallingTest {
  private static PrivateBroker broker;

  @RegisterExtension final TestApplication testApp = new TestApplication(broker.address);

  @BeforeAll
  static void startBroker(@TempDir Path home) throws Exception {
    broker = new PrivateBroker(home);
  }

  @AfterAll
  static void stopBroker() {
    broker.close();
  }

  @Test
  void runsWhereWeirIsNotInstalledAndCreatesNoneOfItsTopics() throws Exception {
    testApp.createTopics("work").feed("work", 10);
    String prefix = testApp.name + ".";
    try (Admin admin = testApp.admin()) {
      admin.deleteTopics(List.of(prefix + "heartbeats", prefix + "registrations")).all().get();
      eventually(() -> !admin.listTopics().names().get().contains(prefix + "heartbeats"));
      var context = testApp.start(App.class);
      Weir weir = context.getBean(Weir.class);
      weir.timer("Order").finish();
      assertThatThrownBy(() -> weir.failedPayload("p", "1", Failure.noAnswer("later")).send())
          .isInstanceOf(UnconfirmedException.class)
          .hasMessageContaining("does not exist");
      eventually(() -> context.getBean(App.class).taken.size() == 10);
      assertThat(testApp.acceptsTraffic()).isTrue();
      assertThat(admin.listTopics().names().get())
          .filteredOn(topic -> topic.startsWith(prefix))
          .containsExactly(prefix + "work");
    }

    // The metric has waited for its topic.
    testApp.createTopics("metrics").first("metrics", any -> true);
  }

  @Test
  void holdsOnceTheControlTopicExistsAndMayNotBeRead() throws Exception {
    testApp.createTopics("work").feed("work", 10);
    denyReading("control");
    // The control topic does not exist yet, so the consumer runs as if Weir were not installed.
    // It stops if the topic appears and cannot be read within this timeout.
    App app = testApp.start(App.class, "weir.control-timeout=100ms").getBean(App.class);
    eventually(() -> app.taken.size() == 10);

    // The topic is empty and its end can be asked for, so only a fetch shows that it is forbidden.
    testApp.createTopics("control");
    Json beat =
        testApp.heartbeat(
            now ->
                now.text("status").equals("starting")
                    && queue(now, "work").count("consumers") == 0
                    // On a slow broker, the timeout is reported before the refusal.
                    && String.valueOf(now.text("problem")).contains("Not authorized"));
    assertThat(beat.text("problem")).contains(testApp.name + ".control", "Not authorized");
    assertThat(testApp.acceptsTraffic()).isFalse();
    testApp.feed("work", 10);
    testApp.awaitHeartbeats(3);
    assertThat(app.taken).hasSize(10);

    allowEverything();
    eventually(() -> app.taken.size() == 20);
    testApp.heartbeat(now -> now.flag("ready") && !now.has("problem"));
  }

  @Test
  void claimsNoRetriesWhileTheirTopicIsForbidden() throws Exception {
    // The service `shop` gets its retry commands on `control.shop`. The capability `retry-topic`
    // says that it reads them. `unlisted-share` is about scaling, and is announced regardless.
    testApp.createTopics("control", "control.shop", "work");
    denyReading("control.shop");
    testApp.start(App.class);
    assertThat(testApp.first("registrations", any -> true).fields().get("capabilities"))
        .hasToString("[replay, unlisted-share, throttle]");
    assertThat(testApp.heartbeat(now -> now.flag("ready")).text("problem"))
        .contains(testApp.name + ".control.shop");

    allowEverything();
    testApp.first("registrations", next -> next.toString().contains("retry-topic"));
    testApp.heartbeat(now -> !now.has("problem"));
  }

  private void denyReading(String topic) throws Exception {
    var pattern =
        new ResourcePattern(ResourceType.TOPIC, testApp.name + "." + topic, PatternType.LITERAL);
    var all =
        new AccessControlEntry("User:ANONYMOUS", "*", AclOperation.ALL, AclPermissionType.ALLOW);
    var read =
        new AccessControlEntry("User:ANONYMOUS", "*", AclOperation.READ, AclPermissionType.DENY);
    try (Admin admin = testApp.admin()) {
      admin
          .createAcls(List.of(new AclBinding(pattern, all), new AclBinding(pattern, read)))
          .all()
          .get();
      eventually(
          () ->
              !admin
                  .describeAcls(new AclBinding(pattern, read).toFilter())
                  .values()
                  .get()
                  .isEmpty());
    }
  }

  private void allowEverything() throws Exception {
    try (Admin admin = testApp.admin()) {
      admin.deleteAcls(List.of(AclBindingFilter.ANY)).all().get();
    }
  }
}
