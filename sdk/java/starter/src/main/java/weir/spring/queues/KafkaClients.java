package weir.spring.queues;

import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import javax.management.JMException;
import javax.management.JMRuntimeException;
import javax.management.MalformedObjectNameException;
import javax.management.ObjectName;

/**
 * Finds the Kafka clients of this JVM, whichever framework made them. Each one registers its
 * metrics as MBeans unless that is turned off, so the starter needs no framework's classes.
 */
public final class KafkaClients {
  private static final Set<String> RUNNING_STATES = Set.of("RUNNING", "REBALANCING");

  /** A consumer whose last group heartbeat is older than this has left its group. */
  private static final int MAX_HEARTBEAT_AGE_SECONDS = 60;

  private KafkaClients() {}

  /** Returns the application id of each running Kafka Streams instance, by its client id. */
  static Map<String, String> runningStreams() {
    Map<String, String> found = new HashMap<>();
    for (ObjectName bean : query("kafka.streams:type=stream-metrics,client-id=*")) {
      if (RUNNING_STATES.contains(String.valueOf(attribute(bean, "state")))
          && attribute(bean, "application-id") instanceof String applicationId) {
        found.put(clientId(bean), applicationId);
      }
    }
    return found;
  }

  /** Returns the MBean of each open consumer or share consumer with a group, by its client id. */
  public static Map<String, ObjectName> groupConsumers() {
    Map<String, ObjectName> found = new HashMap<>();
    query("kafka.consumer*:type=consumer-*coordinator-metrics,client-id=*")
        .forEach(bean -> found.put(clientId(bean), bean));
    return found;
  }

  /**
   * Returns whether a consumer has polled, and has partitions or is in its group. One that reads
   * lag, as for Spring Cloud Stream's metrics, may assign itself partitions but never polls.
   */
  static boolean isConsuming(ObjectName consumer) {
    String id = consumer.getKeyProperty("client-id");
    if (query("kafka.consumer:type=consumer-metrics,client-id=" + id).stream()
        .map(bean -> attribute(bean, "last-poll-seconds-ago"))
        .anyMatch(age -> age instanceof Number seconds && seconds.doubleValue() < 0)) {
      return false;
    }
    if (attribute(consumer, "assigned-partitions") instanceof Number count
        && count.intValue() > 0) {
      return true;
    }
    return attribute(consumer, "last-heartbeat-seconds-ago") instanceof Number age
        && age.doubleValue() >= 0
        && age.doubleValue() < MAX_HEARTBEAT_AGE_SECONDS;
  }

  private static Set<ObjectName> query(String pattern) {
    try {
      return ManagementFactory.getPlatformMBeanServer().queryNames(new ObjectName(pattern), null);
    } catch (MalformedObjectNameException e) {
      throw new IllegalArgumentException(pattern, e);
    }
  }

  /** Returns a metric, or null if the client has closed meanwhile or has no such metric. */
  private static Object attribute(ObjectName bean, String name) {
    try {
      return ManagementFactory.getPlatformMBeanServer().getAttribute(bean, name);
    } catch (JMException | JMRuntimeException e) {
      return null;
    }
  }

  private static String clientId(ObjectName bean) {
    String id = bean.getKeyProperty("client-id");
    return id.startsWith("\"") ? ObjectName.unquote(id) : id;
  }
}
