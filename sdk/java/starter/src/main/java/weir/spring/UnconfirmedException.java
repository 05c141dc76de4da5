package weir.spring;

/**
 * Kafka has not confirmed a letter, so the failure is still the service's own. The letter may have
 * arrived, and to send it again under the same id is safe.
 */
public final class UnconfirmedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  UnconfirmedException(String message, Throwable cause) {
    super(message, cause);
  }
}
