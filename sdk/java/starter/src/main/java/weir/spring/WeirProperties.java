package weir.spring;

import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import weir.spring.wire.Limits;

/**
 * The properties under {@code weir}. One that Weir would reject fails the start.
 *
 * @param enabled Whether the application joins Weir.
 * @param service Name of the service. Defaults to spring.application.name.
 * @param instance Id within the service. Defaults to the host name and the process id.
 * @param description What the service does.
 * @param labels Keys and values by which Weir's config selects the service, such as team=payments.
 * @param version Version of this instance. Defaults to that of the application or its build.
 * @param instanceUrl Where Weir reaches this instance. Defaults to the web server's address.
 * @param dependencies What the service needs, beside its health components.
 * @param reportHealth Whether heartbeats carry the components of the health endpoint.
 * @param heartbeatInterval Time between heartbeats, from 100 ms to 1 h.
 * @param prefix What the names of Weir's topics start with.
 * @param brokers Bootstrap servers of Weir's topics. Default to the application's.
 * @param kafka Kafka properties for the starter's clients, on top of the application's.
 * @param obey Whether it obeys Weir, and whether it runs where Weir is not installed.
 * @param controlTimeout How long reading the control state may take before that is reported as a
 *     problem. No listener starts because of it.
 * @param shutdownTimeout How long a shutdown waits for consumers and retries.
 * @param exclude Names of queues and other consumers that Weir is to know nothing of. A * stands
 *     for any text.
 * @param timers Names of the Micrometer timers whose recordings become business metrics. A * stands
 *     for any text.
 * @param retryConcurrency Attempts that this instance makes at once, from 1 to 1000.
 * @param controlTopic Topic that the service's policy names as control_topic.
 * @param stripHeaders Further headers of failed calls that hold credentials.
 */
@ConfigurationProperties("weir")
public record WeirProperties(
    @DefaultValue("true") boolean enabled,
    String service,
    String instance,
    String description,
    @DefaultValue Map<String, String> labels,
    String version,
    String instanceUrl,
    @DefaultValue List<String> dependencies,
    @DefaultValue("true") boolean reportHealth,
    @DefaultValue("5s") Duration heartbeatInterval,
    @DefaultValue("weir") String prefix,
    String brokers,
    @DefaultValue Map<String, String> kafka,
    @DefaultValue("or-run") Obey obey,
    @DefaultValue("15s") Duration controlTimeout,
    @DefaultValue("25s") Duration shutdownTimeout,
    @DefaultValue List<String> exclude,
    @DefaultValue List<String> timers,
    @DefaultValue("16") int retryConcurrency,
    String controlTopic,
    @DefaultValue List<String> stripHeaders) {

  /** Whether a service obeys Weir, and what it does while the control topic does not exist. */
  public enum Obey {
    /** The service runs while Weir is not installed, and obeys once it is. */
    OR_RUN,
    /** The service consumes nothing until it has read the control state, even without Weir. */
    OR_HOLD,
    /** The service registers, sends heartbeats and runs retries, but ignores the control state. */
    NEVER
  }

  /** Blank text, as from an empty variable, counts as not set. */
  public WeirProperties {
    service = blankToNull(service);
    instance = blankToNull(instance);
    brokers = blankToNull(brokers);
    description = Limits.atMost("weir.description", blankToNull(description), Limits.TEXT_BYTES);
    version = Limits.atMost("weir.version", blankToNull(version), Limits.TEXT_BYTES);
    labels = checkedLabels(labels);
    instanceUrl = url(blankToNull(instanceUrl));
    prefix = blankToNull(prefix) == null ? "weir" : Limits.topic("weir.prefix", prefix);
    controlTopic =
        blankToNull(controlTopic) == null ? null : Limits.topic("weir.control-topic", controlTopic);
    dependencies =
        dependencies.stream().map(name -> Limits.name("weir.dependencies", name)).toList();
    require(dependencies.size() <= Limits.ITEMS, "weir.dependencies: the limit is " + Limits.ITEMS);
    require(
        retryConcurrency >= 1 && retryConcurrency <= 1_000,
        "weir.retry-concurrency is from 1 to 1000");
    require(isWithin(heartbeatInterval, 100), "weir.heartbeat-interval is from 100ms to 1h");
    require(isWithin(controlTimeout, 0), "weir.control-timeout is from 0s to 1h");
    require(isWithin(shutdownTimeout, 0), "weir.shutdown-timeout is from 0s to 1h");
  }

  /** Returns the Kafka properties that the starter's clients put on top of the application's. */
  Map<String, String> kafkaOverrides() {
    Map<String, String> all = new TreeMap<>(kafka);
    if (brokers != null) {
      all.put("bootstrap.servers", brokers);
    }
    return all;
  }

  private static String blankToNull(String text) {
    return text == null || text.isBlank() ? null : text.strip();
  }

  private static Map<String, String> checkedLabels(Map<String, String> given) {
    Map<String, String> labels = new TreeMap<>();
    given.forEach(
        (key, value) -> {
          if (blankToNull(value) != null) {
            labels.put(Limits.name("weir.labels", key), Limits.name("weir.labels." + key, value));
          }
        });
    require(labels.size() <= Limits.LABELS, "weir.labels: the limit is " + Limits.LABELS);
    return labels;
  }

  private static String url(String url) {
    require(
        url == null || (url.matches("(?i)https?://\\S+") && URI.create(url).getHost() != null),
        "weir.instance-url is a whole URL, such as http://10.0.0.7:8080");
    // Half the limit leaves room for the actuator's paths.
    return Limits.atMost("weir.instance-url", url, Limits.TEXT_BYTES / 2);
  }

  private static boolean isWithin(Duration time, long leastMillis) {
    return time.compareTo(Duration.ofMillis(leastMillis)) >= 0
        && time.compareTo(Duration.ofHours(1)) <= 0;
  }

  private static void require(boolean condition, String otherwise) {
    if (!condition) {
      throw new IllegalArgumentException(otherwise);
    }
  }
}
