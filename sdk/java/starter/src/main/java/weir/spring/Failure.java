package weir.spring;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.kafka.KafkaException;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * How a call or a handler failed, in the terms that Weir's verdicts and policies go by. A listener
 * or a {@link RetryHandler} that throws one passes its details on.
 */
public final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1L;
  private static final int DEEPEST_CAUSE = 16;
  private static final Duration LONGEST_WAIT = Duration.ofMillis(0xFFFF_FFFFL);

  /** The errors of HTTP libraries quote the URL. */
  private static final String LOGIN = "://[^/?#\\s]*@";

  private final Integer status;
  private final boolean unsent;
  private final String exception;
  private final Long retryAfterMs;

  private Failure(
      String error, Integer status, boolean unsent, String exception, Long retryAfterMs) {
    super(Limits.cut(error == null ? null : error.replaceAll(LOGIN, "://"), Limits.TEXT_BYTES));
    this.status = status;
    this.unsent = unsent;
    this.exception = Limits.cut(exception, Limits.TEXT_BYTES);
    this.retryAfterMs = retryAfterMs;
  }

  /** A call that was answered with this status. One outside 100 to 599 counts as no answer. */
  public static Failure status(int status, String error) {
    return new Failure(error, status >= 100 && status < 600 ? status : null, false, null, null);
  }

  /** A failure with no HTTP answer. A call may have had its effect all the same. */
  public static Failure noAnswer(String error) {
    return new Failure(error, null, false, null, null);
  }

  /** A call that is known not to have reached its target, as with a refused connection. */
  public static Failure unsent(String error) {
    return new Failure(error, null, true, null, null);
  }

  /** The {@code Failure} among its causes, or else one with no answer and the exception's class. */
  public static Failure of(Throwable thrown) {
    List<Throwable> chain =
        Stream.iterate(thrown, Objects::nonNull, Throwable::getCause).limit(DEEPEST_CAUSE).toList();
    for (Throwable cause : chain) {
      if (cause instanceof Failure failure) {
        return failure;
      }
    }
    List<Throwable> own = chain.stream().dropWhile(Failure::onlyWraps).toList();
    List<Throwable> told = own.isEmpty() ? chain : own;
    String error =
        told.stream()
            .map(
                cause -> Objects.requireNonNullElse(cause.getMessage(), cause.getClass().getName()))
            .collect(Collectors.joining(": "));
    return noAnswer(error).exception(told.get(0).getClass().getName());
  }

  private static boolean onlyWraps(Throwable thrown) {
    return thrown.getCause() != null
        && (thrown instanceof KafkaException || thrown instanceof ExecutionException);
  }

  /** A copy that names the kind of error, which a policy's {@code exception} can match. */
  public Failure exception(String className) {
    return new Failure(getMessage(), status, unsent, className, retryAfterMs);
  }

  /** A copy with the least time until the next attempt, as the target's Retry-After gave it. */
  public Failure retryAfter(Duration wait) {
    long millis =
        wait.isNegative() ? 0 : (wait.compareTo(LONGEST_WAIT) < 0 ? wait : LONGEST_WAIT).toMillis();
    return new Failure(getMessage(), status, unsent, exception, millis);
  }

  Integer httpStatus() {
    return status;
  }

  /** Whether the target may have done the work. 501, 503 and 505 say that it has not begun. */
  boolean mayHaveTakenEffect() {
    return !unsent
        && (status == null || (status >= 500 && !Set.of(501, 503, 505).contains(status)));
  }

  /** Letters and results have the same fields for it. */
  Json addTo(Json event) {
    return event
        .put("status", status)
        .put("sent", unsent ? false : null)
        .put("error", getMessage())
        .put("exception", exception)
        .put("retryAfterMs", retryAfterMs);
  }
}
