package weir.spring.wire;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.TopicPartition;

/**
 * A queue's throttle in a control record. Weir splits it over partitions, so that the total holds
 * while instances come and go.
 *
 * @param total records a second over all instances
 * @param shares records a second for each partition, by topic and then by partition number
 */
public record Rate(double total, Map<String, List<Double>> shares) {
  /** Reads a queue's entry in a control record. It returns null if the queue has no throttle. */
  static Rate parse(Json queue) {
    if (!queue.has("rate")) {
      return null;
    }
    Map<String, List<Double>> shares = new HashMap<>();
    for (var topic : queue.object("partitionRates").fields().entrySet()) {
      if (!(topic.getValue() instanceof List<?> rates)) {
        throw new IllegalArgumentException("partitionRates has a value that is not an array");
      }
      shares.put(topic.getKey(), rates.stream().map(Rate::positive).toList());
    }
    return new Rate(positive(queue.fields().get("rate")), shares);
  }

  private static double positive(Object value) {
    double rate = value instanceof Number number ? number.doubleValue() : 0;
    if (rate <= 0 || Double.isInfinite(rate)) {
      throw new IllegalArgumentException("a rate is not a number above 0");
    }
    return rate;
  }

  private boolean lists(TopicPartition partition) {
    return partition.partition() < shares.getOrDefault(partition.topic(), List.of()).size();
  }

  /**
   * Returns a partition's records a second. One without a share gets an even part of the total, and
   * the listed shares shrink to make room for it.
   *
   * @param subscribed how many partitions the consumer's topics have, or 0 while that is unknown
   */
  public double of(TopicPartition partition, int subscribed) {
    if (lists(partition)) {
      double listed = shares.values().stream().mapToInt(List::size).sum();
      double scale = subscribed > listed ? listed / subscribed : 1;
      return shares.get(partition.topic()).get(partition.partition()) * scale;
    }
    return subscribed == 0 ? 0 : total / subscribed;
  }
}
