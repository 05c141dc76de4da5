package weir.spring;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import weir.spring.wire.Deadline;
import weir.spring.wire.Json;
import weir.spring.wire.Loop;

/**
 * What the threads that talk to Weir need from the application that they run in, which may or may
 * not use Spring. The defaults are those of an application that has only its queues.
 */
interface Host {
  /** Starts the host's own threads, and opens the latch once Weir may hear of this instance. */
  default List<Loop> start(CountDownLatch mayRegister) {
    mayRegister.countDown();
    return List.of();
  }

  /** Waits until no retry of a dead letter is under way. */
  default void drain(Deadline deadline) throws InterruptedException {}

  /** Returns whether it reads and runs Weir's commands to retry dead letters. */
  default boolean runsRetries() {
    return false;
  }

  /** Adds the version and the URLs to a registration, which describes this instance to Weir. */
  Json describe(Json registration);

  /** Returns the status of each dependency by its name. */
  default Map<String, ?> dependencies() {
    return Map.of();
  }

  /** Returns whether the application has failed for good. */
  boolean isBroken();

  default boolean acceptsTraffic() {
    return true;
  }

  /** Returns the heartbeat's list of the consumers that Weir can neither pause nor scale. */
  List<Json> uncontrolled();
}
