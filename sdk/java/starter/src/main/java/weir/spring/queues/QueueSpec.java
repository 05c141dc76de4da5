package weir.spring.queues;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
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
public record QueueSpec(String name, String group, List<String> topics, Pattern pattern) {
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
   */
  public Json registration(int consumers) {
    boolean listable = topics.size() <= Limits.ITEMS && topics.stream().allMatch(Limits::isTopic);
    return new Json()
        .put("name", name)
        .put("group", Limits.isGroup(group) ? group : null)
        .put("topics", listable && !topics.isEmpty() ? topics : null)
        .put("consumers", Math.min(consumers, Limits.CONSUMERS));
  }
}
