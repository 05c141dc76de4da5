package weir.spring.wire;

import java.util.HashMap;
import java.util.Map;

/**
 * The part of a service's control record that concerns one instance. In that record Weir says which
 * queues are paused and how many consumers each instance runs. Its generation is a sequence number,
 * which heartbeats repeat to confirm it.
 *
 * @param rates the throttles, by the names of the queues that have one
 */
public record Control(
    Long generation, boolean paused, Map<String, Queue> queues, Map<String, Rate> rates) {
  /** The state without a record, or after a tombstone: every queue runs as it is configured. */
  public static final Control NONE = new Control(null, false, Map.of(), Map.of());

  /**
   * The desired state of one queue.
   *
   * @param share how many consumers this instance runs, or null for its configured count
   * @param scaledToZero whether no instance of the service is to run a consumer
   */
  public record Queue(boolean paused, Integer share, boolean scaledToZero) {}

  /** Reads a control record's value, or throws {@link IllegalArgumentException}. */
  public static Control parse(byte[] value, String instance) {
    if (value == null) {
      return NONE;
    }
    Json state = Json.parse(value).require("generation", "paused");
    Json listed = state.object("queues");
    Map<String, Queue> queues = new HashMap<>();
    Map<String, Rate> rates = new HashMap<>();
    for (String name : listed.fields().keySet()) {
      Json queue = listed.object(name);
      boolean scaledToZero = Long.valueOf(0).equals(queue.count("consumers"));
      Long unlisted = queue.count("unlisted");
      Long share = queue.object("instances").count(instance);
      if (share == null) {
        // "unlisted" is the consumer count of an instance that "instances" does not name. A total
        // ("consumers") of 0 stops every instance, also in a record that has no "unlisted".
        share = unlisted == null && scaledToZero ? Long.valueOf(0) : unlisted;
      }
      Integer bounded = share == null ? null : (int) Math.min(share, Limits.CONSUMERS);
      queues.put(name, new Queue(queue.flag("paused"), bounded, scaledToZero));
      rates.computeIfAbsent(name, absent -> Rate.parse(queue));
    }
    return new Control(state.count("generation"), state.flag("paused"), queues, rates);
  }

  /** Returns whether both have throttles, and differ at most in their rates and generation. */
  public boolean onlyAdjustsRatesOf(Control other) {
    return !rates.isEmpty()
        && rates.keySet().equals(other.rates.keySet())
        && paused == other.paused
        && queues.equals(other.queues);
  }

  /**
   * Returns whether a queue is paused, by itself or with its whole service. Pass null for work
   * outside any queue, which only a pause of the whole service stops.
   */
  public boolean pauses(String queue) {
    return paused || (queue != null && queues.containsKey(queue) && queues.get(queue).paused());
  }

  public boolean scalesToZero(String queue) {
    return queues.containsKey(queue) && queues.get(queue).scaledToZero();
  }

  public Integer share(String queue) {
    return queues.containsKey(queue) ? queues.get(queue).share() : null;
  }
}
