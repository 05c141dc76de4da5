package weir.spring.listeners;

/**
 * The state that Weir's control record demands of one listener container.
 *
 * @param waiting true while the control state is not known, and nothing may consume
 * @param share the number of consumers to run, or null for the container's configured concurrency
 */
record DesiredState(boolean waiting, boolean paused, Integer share) {
  static final DesiredState WAIT = new DesiredState(true, false, null);
}
