package weir.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.queues.Reconciler;
import weir.spring.wire.BlockingProducer;
import weir.spring.wire.Deadline;
import weir.spring.wire.InstanceContext;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;
import weir.spring.wire.Loop;

/**
 * Sends the instance's registrations, which describe it and list its queues, and its heartbeats,
 * which report its current state.
 */
final class Reporter {
  private static final Logger log = LoggerFactory.getLogger(Reporter.class);

  /** The registration is repeated, so that a Weir that has lost it learns of the queues again. */
  private static final Duration REGISTRATION_INTERVAL = Duration.ofMinutes(1);

  private static final Duration RETRY_DELAY = Duration.ofMillis(500);

  /** This limits how old the heartbeat in flight can be when Kafka returns from an outage. */
  private static final Duration SEND_TIMEOUT = Duration.ofSeconds(3);

  /** Weir adjusts a throttle by what heartbeats report, so they come this often during one. */
  private static final Duration THROTTLED_INTERVAL = Duration.ofSeconds(1);

  private final Core components;
  private final InstanceContext instanceContext;
  private final Host host;
  private final CountDownLatch mayRegister;
  private final BlockingProducer sender;
  private List<Loop> loops = List.of();

  /** The JSON of the last registration that Kafka confirmed. */
  private String registered;

  private Deadline registerAgain;

  /** Creates a reporter that sends nothing until {@code mayRegister} is open. */
  Reporter(Core components, Host host, CountDownLatch mayRegister) {
    this.components = components;
    this.host = host;
    this.mayRegister = mayRegister;
    instanceContext = components.instanceContext;
    sender = new BlockingProducer(instanceContext, "heartbeats", SEND_TIMEOUT);
  }

  void start() {
    loops =
        List.of(
            Loop.start(
                "registration",
                "register on " + instanceContext.topic("registrations"),
                RETRY_DELAY,
                instanceContext.quiet().cover(this::register)),
            Loop.start(
                "heartbeats",
                "beat on " + instanceContext.topic("heartbeats"),
                RETRY_DELAY,
                instanceContext.quiet().cover(this::sendHeartbeat)));
  }

  /** Sends a heartbeat with the status {@code stopping}, and closes the producer. */
  void sendFinalHeartbeat() throws InterruptedException {
    try (sender) {
      loops.forEach(Loop::stop);
      Deadline deadline = Deadline.in(SEND_TIMEOUT);
      for (Loop loop : loops) {
        loop.join(deadline);
      }
      if (registered == null && instanceContext.quiet().isOn()) {
        // No Weir has heard of this instance.
        instanceContext.quiet().run(sender::close);
        return;
      }
      sender.send(
          "heartbeats", instanceContext.instance(), heartbeat().put("status", "stopping").bytes());
    } catch (ExecutionException | TimeoutException | RuntimeException e) {
      log.warn("Cannot say that this instance stops, so it will count as down: {}", e.toString());
    }
  }

  private void register(Loop loop) throws Exception {
    mayRegister.await();
    Json registration = registration();
    if (!registration.toString().equals(registered) || registerAgain.hasPassed()) {
      sender.send("registrations", instanceContext.instance(), registration.bytes());
      registered = registration.toString();
      registerAgain = Deadline.in(REGISTRATION_INTERVAL);
    }
    loop.succeeded();
    // A change to report ends this wait early, as it does the wait between heartbeats.
    components.registrationDue.await(registerAgain.left());
  }

  /** Sends one heartbeat and waits until the next is due. Only one is ever in flight. */
  private void sendHeartbeat(Loop loop) throws Exception {
    mayRegister.await();
    Duration usual = components.settings.heartbeatInterval();
    boolean sooner = components.reconciler.isThrottled() && THROTTLED_INTERVAL.compareTo(usual) < 0;
    Deadline next = Deadline.in(sooner ? THROTTLED_INTERVAL : usual);
    sender.send("heartbeats", instanceContext.instance(), heartbeat().bytes());
    loop.succeeded();
    components.heartbeatDue.await(next.left());
  }

  private Json registration() {
    Stream<String> needed =
        Stream.concat(
            components.settings.dependencies().stream(), host.dependencies().keySet().stream());
    Map<String, String> labels = components.settings.labels();
    return host.describe(identity())
        .put("capabilities", capabilities())
        .put("description", components.settings.description())
        .put("labels", labels.isEmpty() ? null : labels)
        .put("dependencies", needed.distinct().limit(Limits.ITEMS).toList())
        .putAll("queues", components.reconciler.registrations());
  }

  // Returns the protocol features that this instance currently supports. With `retry-topic`, it
  // reads Weir's commands to retry dead letters from the topic that Weir creates for its service.
  // With `unlisted-share`, it runs the number of consumers that a control record gives to the
  // instances that it does not name. With `throttle`, its queues keep to a rate, unless they say
  // otherwise.
  // With `replay`, it gives a retried record to the listener of its queue.
  private List<String> capabilities() {
    List<String> words = new ArrayList<>();
    if (host.runsRetries() && components.settings.controlTopic() == null) {
      if (!components.problems.has(Problems.Source.RETRIES)) {
        words.add("retry-topic");
      }
      words.add("replay");
    }
    if (components.settings.obey() != WeirProperties.Obey.NEVER) {
      words.add("unlisted-share");
      if (components.reconciler.canThrottle()) {
        words.add("throttle");
      }
    }
    return words;
  }

  private Json heartbeat() {
    Reconciler.Report report = components.reconciler.report();
    List<Json> uncontrolled = host.uncontrolled();
    // The report is `waiting` until the client knows what Weir wants of the queues.
    String status = host.isBroken() ? "down" : report.waiting() ? "starting" : "up";
    Json event =
        uncontrolled.isEmpty() ? identity() : identity().putAll("uncontrolled", uncontrolled);
    return event
        .put("status", status)
        .put("problem", components.problems.text())
        .put("ready", status.equals("up") && host.acceptsTraffic() && !report.stopping())
        .put("generation", report.generation())
        .putAll("queues", report.queues())
        .put("dependencies", host.dependencies())
        .put("gauges", components.gauges.all());
  }

  private Json identity() {
    return new Json()
        .put("service", instanceContext.service())
        .put("instance", instanceContext.instance())
        .put("heartbeatIntervalMs", components.settings.heartbeatInterval().toMillis());
  }
}
