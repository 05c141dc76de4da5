package weir.spring.queues;

import weir.spring.wire.Rate;

/**
 * The state that Weir demands of one listener container or Kafka Streams instance.
 *
 * @param waiting true until Weir's demands have been read; nothing may consume meanwhile
 * @param share the number of consumers to run, or null for the container's configured concurrency
 * @param scaledToZero whether no instance is to run a consumer, as while Weir moves offsets
 * @param rate the queue's throttle, or null
 */
public record DesiredState(
    boolean waiting, boolean paused, Integer share, boolean scaledToZero, Rate rate) {
  public static final DesiredState WAIT = new DesiredState(true, false, null, false, null);
}
