package weir.spring.actuator;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.springframework.beans.BeanWrapper;
import org.springframework.beans.PropertyAccessorFactory;
import org.springframework.context.ApplicationContext;
import org.springframework.util.ClassUtils;
import weir.spring.wire.Deadline;
import weir.spring.wire.Limits;
import weir.spring.wire.Loop;

/**
 * Reads the components of the health endpoint, on a thread of its own, since an indicator may hang.
 * It goes by reflection: Boot 4 moved and renamed the classes, and kept their properties.
 */
public final class HealthWatch {
  private static final Set<String> NO_DEPENDENCIES =
      Set.of("ping", "livenessState", "readinessState", "refreshScope");

  /** A pool waits 30 s for a database that is down, and its answer must outlast the next wait. */
  private static final Duration PATIENCE = Duration.ofMinutes(2);

  private final Duration interval;
  private final Runnable news;
  private final Runnable namesChanged;
  private volatile Reading last = new Reading(Map.of(), Deadline.in(PATIENCE));

  private record Reading(Map<String, String> statuses, Deadline stale) {}

  private record Component(String prefix, Object health) {}

  /** It calls {@code news} when a status changes. */
  public HealthWatch(Duration interval, Runnable news, Runnable namesChanged) {
    this.interval = interval;
    this.news = news;
    this.namesChanged = namesChanged;
  }

  /** Empty if the application has no health endpoint. */
  public Optional<Loop> start(ApplicationContext context) {
    ClassLoader loader = context.getClassLoader();
    return Stream.of(
            "org.springframework.boot.actuate.health.HealthEndpoint",
            "org.springframework.boot.health.actuate.endpoint.HealthEndpoint")
        .filter(name -> ClassUtils.isPresent(name, loader))
        .map(name -> ClassUtils.resolveClassName(name, loader))
        .flatMap(type -> context.getBeanProvider(type).stream())
        .findFirst()
        .map(
            endpoint ->
                Loop.start(
                    "health", "read the health endpoint", interval, loop -> step(loop, endpoint)));
  }

  /** By the paths that Weir's own probe gives them, such as {@code db/replica}. */
  public Map<String, String> statuses() {
    Reading reading = last;
    Map<String, String> statuses = new TreeMap<>(reading.statuses());
    if (reading.stale().hasPassed()) {
      statuses.replaceAll((name, status) -> "unknown");
    }
    return statuses;
  }

  private void step(Loop loop, Object endpoint)
      throws ReflectiveOperationException, InterruptedException {
    Map<String, String> before = statuses();
    Map<String, String> now = components(endpoint.getClass().getMethod("health").invoke(endpoint));
    last = new Reading(now, Deadline.in(interval.plus(PATIENCE)));
    if (!now.keySet().equals(before.keySet())) {
      namesChanged.run();
    }
    if (!now.equals(before)) {
      news.run();
    }
    loop.succeeded();
    Thread.sleep(interval.toMillis());
  }

  /** Breadth first, so that the limit cuts the deepest ones. */
  private static Map<String, String> components(Object health) {
    Map<String, String> found = new TreeMap<>();
    Queue<Component> parents = new ArrayDeque<>(Set.of(new Component("", health)));
    for (Component parent; (parent = parents.poll()) != null; ) {
      if (property(parent.health(), "components") instanceof Map<?, ?> children) {
        for (Map.Entry<?, ?> child : children.entrySet()) {
          String name = parent.prefix() + child.getKey();
          if (found.size() < Limits.ITEMS
              && !NO_DEPENDENCIES.contains(child.getKey())
              && Limits.isName(name)) {
            found.put(name, word(property(child.getValue(), "status")));
            parents.add(new Component(name + "/", child.getValue()));
          }
        }
      }
    }
    return found;
  }

  private static Object property(Object owner, String name) {
    BeanWrapper bean = PropertyAccessorFactory.forBeanPropertyAccess(owner);
    return bean.isReadableProperty(name) ? bean.getPropertyValue(name) : null;
  }

  /** Weir would reject the whole heartbeat for a status of the application's own. */
  private static String word(Object status) {
    return switch (String.valueOf(status).toLowerCase(Locale.ROOT).replace('_', '-')) {
      case "up" -> "up";
      case "down", "out-of-service" -> "down";
      case "overloaded", "slow" -> "overloaded";
      default -> "unknown";
    };
  }
}
