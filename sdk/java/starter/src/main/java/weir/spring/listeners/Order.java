package weir.spring.listeners;

/**
 * What one container is to do.
 *
 * @param waiting true while the control state is not known, and nothing may consume
 * @param share its number of consumers, or null for its own
 */
record Order(boolean waiting, boolean paused, Integer share) {
  static final Order WAIT = new Order(true, false, null);
}
