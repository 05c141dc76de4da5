package weir.spring;

/**
 * A bean of this type makes the attempts that Weir asks of this instance, except on the records of
 * its listeners, which go to those. Each attempt has a thread of its own.
 */
@FunctionalInterface
public interface RetryHandler {
  /** Returns if the attempt succeeded. To give a status, throw a {@link Failure}. */
  void retry(Retry retry) throws Exception;
}
