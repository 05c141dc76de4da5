package weir.spring.wire;

import java.util.HashMap;
import java.util.Map;

/** What a service is to do, as far as it concerns one instance. */
public record Control(Long generation, boolean paused, Map<String, Queue> queues) {
  /** With no record, or after a tombstone: run as if alone. */
  public static final Control NONE = new Control(null, false, Map.of());

  /** The share is null unless the queue is scaled and this instance is listed. */
  public record Queue(boolean paused, Integer share) {}

  /** Reads a control record's value, or throws {@link IllegalArgumentException}. */
  public static Control parse(byte[] value, String instance) {
    if (value == null) {
      return NONE;
    }
    Json state = Json.parse(value).require("generation", "paused");
    Json listed = state.object("queues");
    Map<String, Queue> queues = new HashMap<>();
    for (String name : listed.fields().keySet()) {
      Json queue = listed.object(name);
      Long share = queue.object("instances").count(instance);
      Integer bounded = share == null ? null : (int) Math.min(share, Limits.CONSUMERS);
      queues.put(name, new Queue(queue.flag("paused"), bounded));
    }
    return new Control(state.count("generation"), state.flag("paused"), queues);
  }

  /** Whether this queue is to stop. A null queue stands for work that belongs to none. */
  public boolean pauses(String queue) {
    return paused || (queue != null && queues.containsKey(queue) && queues.get(queue).paused());
  }

  public Integer share(String queue) {
    return queues.containsKey(queue) ? queues.get(queue).share() : null;
  }
}
