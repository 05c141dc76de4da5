package weir.spring;

/**
 * A bean of this type hears how the service's letters ended, at least once and on one instance. It
 * adds the queue {@code outcomes}.
 */
@FunctionalInterface
public interface OutcomeHandler {
  /** If it throws, it is called again with the same outcome. */
  void onOutcome(Outcome outcome);
}
