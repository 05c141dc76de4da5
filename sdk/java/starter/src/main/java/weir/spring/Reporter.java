package weir.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.availability.LivenessState;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.boot.info.BuildProperties;
import org.springframework.context.ApplicationContext;
import weir.spring.actuator.Addresses;
import weir.spring.listeners.Board;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;
import weir.spring.wire.Link;
import weir.spring.wire.Loop;
import weir.spring.wire.Sender;

/** What the instance tells Weir: its registration and its heartbeats. */
final class Reporter {
  private static final Logger log = LoggerFactory.getLogger(Reporter.class);

  /** So that a Weir that lost or expired the instance learns of its queues again. */
  private static final Duration REGISTER_EVERY = Duration.ofMinutes(1);

  private static final Duration RETRY_DELAY = Duration.ofMillis(500);

  /** It bounds how stale the one beat in flight can be when Kafka returns. */
  private static final Duration SEND_TIMEOUT = Duration.ofSeconds(3);

  private final Parts parts;
  private final Link link;
  private final ApplicationContext context;
  private final ApplicationAvailability availability;
  private final String version;
  private final CountDownLatch announce;
  private final Sender sender;
  private List<Loop> loops = List.of();
  private String registered;
  private Deadline registerAgain;

  /** It says nothing until {@code announce} is open. */
  Reporter(Parts parts, ApplicationContext context, CountDownLatch announce) {
    this.parts = parts;
    this.context = context;
    this.announce = announce;
    link = parts.link;
    availability = context.getBeanProvider(ApplicationAvailability.class).getIfUnique();
    version = Limits.cut(version(), Limits.TEXT_BYTES);
    sender = new Sender(link, "heartbeats", SEND_TIMEOUT);
  }

  void start() {
    loops =
        List.of(
            Loop.start(
                "registration",
                "register on " + link.topic("registrations"),
                RETRY_DELAY,
                this::register),
            Loop.start(
                "heartbeats", "beat on " + link.topic("heartbeats"), RETRY_DELAY, this::beat));
  }

  /** Sends the last beat. */
  void takeLeave() throws InterruptedException {
    try (sender) {
      loops.forEach(Loop::stop);
      Deadline deadline = Deadline.in(SEND_TIMEOUT);
      for (Loop loop : loops) {
        loop.join(deadline);
      }
      sender.send("heartbeats", link.instance(), heartbeat().put("status", "stopping").bytes());
    } catch (ExecutionException | TimeoutException | RuntimeException e) {
      log.warn("Cannot say that this instance stops, so it will count as down: {}", e.toString());
    }
  }

  private void register(Loop loop) throws Exception {
    announce.await();
    Json registration = registration();
    if (!registration.toString().equals(registered) || registerAgain.hasPassed()) {
      sender.send("registrations", link.instance(), registration.bytes());
      registered = registration.toString();
      registerAgain = Deadline.in(REGISTER_EVERY);
    }
    loop.succeeded();
    parts.registerNow.await(registerAgain.left());
  }

  /** A beat is made only once the last one is delivered or given up, so that none pile up. */
  private void beat(Loop loop) throws Exception {
    announce.await();
    Deadline next = Deadline.in(parts.settings.heartbeatInterval());
    sender.send("heartbeats", link.instance(), heartbeat().bytes());
    loop.succeeded();
    parts.beatNow.await(next.left());
  }

  private Json registration() {
    Addresses addresses = Addresses.of(context, parts.settings.instanceUrl());
    Stream<String> needed =
        Stream.concat(
            parts.settings.dependencies().stream(), parts.health.statuses().keySet().stream());
    return identity()
        .put("capabilities", capabilities())
        .put("description", parts.settings.description())
        .put("version", version)
        .put("url", addresses.url())
        .put("healthUrl", addresses.healthUrl())
        .put("metricsUrl", addresses.metricsUrl())
        .put("dependencies", needed.distinct().limit(Limits.ITEMS).toList())
        .putAll("queues", parts.board.registrations());
  }

  /** Weir relies on these, so each is left out while it is not true. */
  private List<String> capabilities() {
    List<String> words = new ArrayList<>();
    if (parts.settings.controlTopic() == null && !parts.problems.has(Problems.Source.RETRIES)) {
      words.add("retry-topic");
    }
    if (parts.settings.obey() != WeirProperties.Obey.NEVER) {
      words.add("unlisted-share");
    }
    return words;
  }

  private Json heartbeat() {
    Board.Report report = parts.board.report();
    List<Json> uncontrolled = parts.uncontrolled.report();
    boolean broken =
        availability != null && availability.getState(LivenessState.class) == LivenessState.BROKEN;
    boolean accepting =
        availability == null
            || availability.getReadinessState() == ReadinessState.ACCEPTING_TRAFFIC;
    String status = broken ? "down" : report.waiting() ? "starting" : "up";
    Json beat =
        uncontrolled.isEmpty() ? identity() : identity().putAll("uncontrolled", uncontrolled);
    return beat.put("status", status)
        .put("problem", parts.problems.text())
        .put("ready", status.equals("up") && accepting && !report.stopping())
        .put("generation", report.generation())
        .putAll("queues", report.queues())
        .put("dependencies", parts.health.statuses())
        .put("gauges", parts.gauges.all());
  }

  private Json identity() {
    return new Json()
        .put("service", link.service())
        .put("instance", link.instance())
        .put("heartbeatIntervalMs", parts.settings.heartbeatInterval().toMillis());
  }

  private String version() {
    if (parts.settings.version() != null) {
      return parts.settings.version();
    }
    BuildProperties build = context.getBeanProvider(BuildProperties.class).getIfUnique();
    String own = context.getEnvironment().getProperty("spring.application.version");
    return own != null || build == null ? own : build.getVersion();
  }
}
