package weir.spring;

/**
 * A bean of this type receives each outcome of the service's dead letters, at least once and on one
 * instance. It adds the queue {@code outcomes}.
 */
@FunctionalInterface
public interface OutcomeHandler {
  /** Handles an outcome. If it throws, it is called again with the same outcome. */
  void onOutcome(Outcome outcome);
}
