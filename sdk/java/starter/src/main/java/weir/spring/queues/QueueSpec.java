package weir.spring.queues;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.Consumer;
import weir.spring.wire.Digest;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * Describes a queue, which is the unit that Weir pauses and scales.
 *
 * @param group the consumer group, or null if the listener has none
 * @param topics the topics, which are empty if the listener subscribes by a pattern
 */
public record QueueSpec(
    String name, String group, List<String> topics, Pattern pattern, Kind kind) {
  /** What the consumers are to their queue. */
  public enum Kind {
    /** They share the queue's records with the other instances. */
    SHARED,
    /** They are in a group of this instance's own, so the queue is never scaled. */
    PER_INSTANCE,
    /** They read a retry or dead-letter topic for the queue's other consumers. */
    RETRY
  }

  /** Describes consumers that share their queue's records with the other instances. */
  public QueueSpec(String name, String group, List<String> topics, Pattern pattern) {
    this(name, group, topics, pattern, Kind.SHARED);
  }

  /** Returns the same group and topics as part of another queue. */
  public QueueSpec as(String queue, Kind as) {
    return new QueueSpec(queue, group, topics, pattern, as);
  }

  /** Returns the topics joined by commas, or the pattern. */
  public String subscription() {
    return pattern == null ? String.join(",", topics) : pattern.pattern();
  }

  /** Returns the name if it is valid, and otherwise its printable start with a digest. */
  public static String legal(String name) {
    if (Limits.isName(name)) {
      return name.strip();
    }
    String digest = "~" + Digest.of(name.getBytes(UTF_8));
    String printable = name.replaceAll("\\p{Cc}", "_").strip();
    return Limits.truncate(printable, Limits.NAME_BYTES - digest.length()) + digest;
  }

  /** Returns how many partitions the queue's topics have, by a consumer's metadata. */
  public int countPartitions(Consumer<?, ?> consumer, Duration timeout) {
    if (pattern == null) {
      return topics.stream().mapToInt(topic -> consumer.partitionsFor(topic, timeout).size()).sum();
    }
    return consumer.listTopics(timeout).entrySet().stream()
        .filter(topic -> reads(topic.getKey(), null))
        .mapToInt(topic -> topic.getValue().size())
        .sum();
  }

  /** Returns whether this queue reads that topic as that group. Either may be null. */
  public boolean reads(String topic, String ofGroup) {
    return topic != null
        && (pattern == null ? topics.contains(topic) : pattern.matcher(topic).matches())
        && (ofGroup == null || ofGroup.equals(group));
  }

  /**
   * Returns the queue's entry in the registration, which describes this instance to Weir. If it
   * lists no topics, Weir uses those of the consumer group.
   *
   * @param retries the consumers of the queue's retry topics
   */
  public Json registration(int consumers, List<QueueSpec> retries) {
    boolean listable = topics.size() <= Limits.ITEMS && topics.stream().allMatch(Limits::isTopic);
    List<Json> listed = new ArrayList<>();
    int room = Limits.ITEMS - topics.size();
    for (QueueSpec retry : retries) {
      room -= retry.topics.size();
      if (listable && room >= 0 && Limits.isGroup(retry.group) && !retry.topics.isEmpty()) {
        listed.add(new Json().put("group", retry.group).put("topics", retry.topics));
      }
    }
    return (listed.isEmpty() ? new Json() : new Json().putAll("retries", listed))
        .put("name", name)
        .put("perInstance", kind == Kind.PER_INSTANCE ? Boolean.TRUE : null)
        .put("group", Limits.isGroup(group) ? group : null)
        .put("topics", listable && !topics.isEmpty() ? topics : null)
        .put("consumers", Math.min(consumers, Limits.CONSUMERS));
  }
}
