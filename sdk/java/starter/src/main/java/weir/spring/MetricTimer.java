package weir.spring;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;
import weir.spring.wire.MetricSender;

/**
 * Times one business event, such as placing an order, and its steps. One thread at a time may use
 * it. It neither waits nor throws: an event that Weir would reject is counted as dropped. A timer
 * that is never finished reports nothing.
 */
public final class MetricTimer {
  /** Weir rejects an event with more steps. */
  private static final int MAX_STEPS = 50;

  /** Weir rejects a longer duration, which is about three years. */
  private static final Duration MAX_DURATION = Duration.ofMillis(100_000_000_000L);

  private final MetricSender sender;
  private final Json event = new Json();
  private final Map<String, Duration> steps = new LinkedHashMap<>();
  private final long started = System.nanoTime();
  private long lastStep = started;

  /** The first validation error, for which the event will be dropped. */
  private String fault;

  private boolean finished;

  /** Starts the timer. With a null sender it reports nothing. */
  MetricTimer(MetricSender sender, String eventType) {
    this.sender = sender;
    check(() -> event.put("eventType", Limits.name("eventType", eventType)));
  }

  /** Sets the id of the event. */
  public MetricTimer id(Object id) {
    return text("id", id);
  }

  /** Sets the entity that the event happened to: its type, such as {@code Order}, and its id. */
  public MetricTimer owner(String type, Object id) {
    return text("ownerType", type).text("ownerId", id);
  }

  /** Sets the id that all events of one request share. */
  public MetricTimer correlationId(Object id) {
    return text("correlationId", id);
  }

  /** Sets the user on whose behalf the event happened. */
  public MetricTimer userId(Object id) {
    return text("userId", id);
  }

  /** Ends a step, which began with the timer or at the end of the step before. */
  public MetricTimer step(String name) {
    long since = lastStep;
    lastStep = System.nanoTime();
    return addStep(name, Duration.ofNanos(lastStep - since));
  }

  /** Adds a step that was timed elsewhere. Times under one name add up. */
  public MetricTimer addStep(String name, Duration took) {
    return check(
        () -> {
          Duration total = steps.merge(Limits.name("a step", name), took, Duration::plus);
          if (took.isNegative() || total.compareTo(MAX_DURATION) > 0 || steps.size() > MAX_STEPS) {
            throw new IllegalArgumentException(
                "an event has up to " + MAX_STEPS + " steps, of 0 to 10^11 ms each");
          }
        });
  }

  /** Reports the event as having happened now. A second call does nothing. */
  public void finish() {
    finish(Duration.ofNanos(System.nanoTime() - started));
  }

  /** Reports the event with a duration that was measured elsewhere. */
  void finish(Duration duration) {
    if (finished || sender == null) {
      return;
    }
    finished = true;
    if (fault != null) {
      sender.drop(1, fault);
      return;
    }
    Json times = new Json();
    steps.forEach((name, took) -> times.put(name, millis(took)));
    event
        .put("timestamp", System.currentTimeMillis())
        .put("duration", millis(duration))
        .put("metrics", steps.isEmpty() ? null : times);
    sender.offer(event.bytes());
  }

  private MetricTimer text(String field, Object value) {
    return check(
        () ->
            event.put(
                field, Limits.atMost(field, Objects.toString(value, null), Limits.NAME_BYTES)));
  }

  /** Applies a change unless an earlier one failed. {@link #finish} reports the first error. */
  private MetricTimer check(Runnable change) {
    if (fault == null) {
      try {
        change.run();
      } catch (RuntimeException e) {
        fault = e.toString();
      }
    }
    return this;
  }

  private static double millis(Duration time) {
    return (time.getSeconds() * 1_000_000 + time.getNano() / 1_000) / 1e3;
  }
}
