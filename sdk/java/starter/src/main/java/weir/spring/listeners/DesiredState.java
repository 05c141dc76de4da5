package weir.spring.listeners;

/**
 * The state that one container should be in.
 *
 * @param waiting true while the control state is not known, and nothing may consume
 * @param share its number of consumers, or null for its own
 */
record DesiredState(boolean waiting, boolean paused, Integer share) {
  static final DesiredState WAIT = new DesiredState(true, false, null);
}
