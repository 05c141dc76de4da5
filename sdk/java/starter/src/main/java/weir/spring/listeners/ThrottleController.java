package weir.spring.listeners;

import org.apache.kafka.clients.consumer.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListenerContainer;
import weir.spring.queues.QueueSpec;

/**
 * Applies Weir's throttle to one container. At its first throttle, each consumer is replaced by a
 * {@link ThrottledConsumer}, so a listener that is never throttled keeps Kafka's own. A handle is
 * the starter's state for one consumer.
 */
final class ThrottleController {
  private static final Logger log = LoggerFactory.getLogger(ThrottleController.class);

  /** The token bucket, which the listeners of one queue share. */
  final Throttle throttle;

  private final ContainerProperties properties;
  private final QueueSpec spec;
  private final Runnable onUnable;
  private volatile boolean isUnable;

  ThrottleController(
      MessageListenerContainer container,
      ConsumerHandles handles,
      QueueSpec spec,
      Throttle throttle,
      Runnable onUnable) {
    this.spec = spec;
    this.throttle = throttle;
    this.onUnable = onUnable;
    properties = container.getContainerProperties();
    properties.setConsumerRebalanceListener(
        new RevocationHook(properties.getConsumerRebalanceListener(), handles));
  }

  boolean canObey() {
    return !isUnable && properties.getConsumerRebalanceListener() instanceof RevocationHook;
  }

  /**
   * Returns whether a consumer is in a poll, or among the records of one, that the throttle has not
   * limited. A short pause of the consumer ends both.
   */
  boolean needsPause(ConsumerHandle handle) {
    return throttle.rate() != null
        && canObey()
        && (handle.throttled == null || handle.throttled.isBursting());
  }

  /** Runs on a consumer's thread before each of the container's polls. */
  @SuppressWarnings("unchecked")
  void beforePoll(ConsumerHandle handle, Consumer<?, ?> consumer) {
    if (throttle.rate() == null) {
      return;
    }
    if (handle.throttled == null) {
      try {
        if (!(handle.child.getContainerProperties().getConsumerRebalanceListener()
            instanceof RevocationHook)) {
          throw new IllegalStateException("its rebalance listener was set after Weir's start");
        }
        var throttled =
            new ThrottledConsumer((Consumer<Object, Object>) consumer, handle, throttle);
        handle.pollState.replaceConsumer(throttled.proxy());
        handle.throttled = throttled;
      } catch (RuntimeException fault) {
        if (!isUnable) {
          log.warn("Weir cannot throttle the queue {}", spec.name(), fault);
          isUnable = true;
          onUnable.run();
        }
        return;
      }
    }
    // Spring would pass on the records that it has set aside all at once.
    handle.throttled.expectRepeats(handle.pollState.putBackRecordsSetAside(consumer));
  }

  void onStopped(ConsumerHandle handle) {
    if (handle != null && handle.throttled != null) {
      throttle.remove(handle.throttled);
    }
  }
}
