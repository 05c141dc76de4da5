package weir.spring.streams;

import java.util.IdentityHashMap;
import java.util.Map;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import weir.spring.queues.Workload.Counts;

/**
 * Adds up the records and the busy time of stream threads from Kafka's metrics, which come and go
 * with the threads. Kafka keeps no total of the time, so each record counts with its thread's
 * recent average.
 */
final class ThreadTotals {
  /** The value that each thread's metric {@code process-total} had when it was last read. */
  private Map<Metric, Long> seen = Map.of();

  private long processed;
  private long busyNanos;

  /** Adds what the threads have done since the last call. */
  synchronized void update(Map<MetricName, ? extends Metric> metrics) {
    Map<Metric, Long> now = new IdentityHashMap<>();
    metrics.forEach(
        (name, metric) -> {
          if (name.name().equals("process-total") && name.group().equals("stream-thread-metrics")) {
            long total = (long) value(metric);
            long added = total - seen.getOrDefault(metric, 0L);
            var latency = new MetricName("process-latency-avg", name.group(), "", name.tags());
            now.put(metric, total);
            processed += added;
            busyNanos += (long) (added * value(metrics.get(latency)) * 1e6);
          }
        });
    seen = now;
  }

  synchronized Counts with(int consumers) {
    return new Counts(consumers, processed, 0, busyNanos);
  }

  private static double value(Metric metric) {
    return metric != null && metric.metricValue() instanceof Double value && !value.isNaN()
        ? value
        : 0;
  }
}
