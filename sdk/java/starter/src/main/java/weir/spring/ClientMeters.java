package weir.spring;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Function;
import weir.spring.queues.Reconciler;
import weir.spring.wire.Json;
import weir.spring.wire.MetricSender;

/**
 * Exports to Micrometer what Weir does to this instance's queues, which are the groups of listeners
 * that it pauses and scales. The figures are those of the heartbeats.
 */
record ClientMeters(Reconciler reconciler, MetricSender metrics) implements MeterBinder {
  @Override
  public void bindTo(MeterRegistry registry) {
    Gauge.builder("weir.client.waiting", () -> reconciler.isWaiting() ? 1 : 0)
        .description("1 while the listeners are held back until Weir's control state is read")
        .register(registry);
    FunctionCounter.builder("weir.client.metrics.dropped", metrics, MetricSender::dropped)
        .description("Business metrics that were invalid, or could not be sent")
        .register(registry);
    // A queue is announced for each of its containers, as for each retry topic, and again when it
    // is bound anew. Micrometer warns of a gauge that is registered twice.
    Set<String> bound = new HashSet<>();
    reconciler.watchQueues(
        queue -> {
          if (bound.add(queue)) {
            bindQueue(registry, queue);
          }
        });
  }

  private void bindQueue(MeterRegistry registry, String queue) {
    Gauge.builder("weir.client.paused", () -> read(queue, it -> it.flag("paused") ? 1 : 0))
        .description("1 while Weir has paused the queue, and its work has ended")
        .tag("queue", queue)
        .register(registry);
    Gauge.builder("weir.client.consumers", () -> read(queue, it -> it.count("consumers")))
        .description("The queue's consumers on this instance")
        .tag("queue", queue)
        .register(registry);
    Gauge.builder("weir.client.rate.limit", () -> reconciler.rate(queue))
        .description("The queue's most records a second over all instances, while it is throttled")
        .tag("queue", queue)
        .register(registry);
  }

  /** Returns a figure of the queue, or null if the application has removed the queue. */
  private Number read(String queue, Function<Json, Number> figure) {
    return reconciler.reportOf(queue).map(figure).orElse(null);
  }
}
