package weir.spring;

import java.util.function.BiConsumer;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * A failure that has yet to be {@linkplain #send sent} to Weir. Each method throws {@link
 * IllegalArgumentException} for what Weir would reject, and takes null or blank text as none.
 */
public final class Letter {
  private final Json json;
  private final Failure failure;
  private final boolean unrepeatable;
  private final BiConsumer<String, byte[]> post;
  private boolean external;
  private boolean userCredentials;

  Letter(Json content, Failure failure, boolean unrepeatable, BiConsumer<String, byte[]> post) {
    this.json = failure.addTo(content);
    this.failure = failure;
    this.unrepeatable = unrepeatable;
    this.post = post;
  }

  /** What was called. While Weir sees a dependency of this name down, the letter waits. */
  public Letter target(String name) {
    return named("target", name);
  }

  /** The queue that it came from. While that is paused, the letter waits. */
  public Letter queue(String name) {
    return named("queue", name);
  }

  /** The key that the call carried, if not as its header {@code Idempotency-Key}. */
  public Letter idempotencyKey(String key) {
    return named("idempotencyKey", key);
  }

  /** What comes back in the outcome. */
  public Letter correlationId(String id) {
    return named("correlationId", id);
  }

  /** A policy of Weir's to apply, beside those that match. */
  public Letter policy(String name) {
    return named("policy", name);
  }

  /** Where a policy keeps order, letters with one key are retried one after another. */
  public Letter orderKey(String key) {
    json.put("orderKey", Limits.atMost("orderKey", key, Limits.TEXT_BYTES));
    return this;
  }

  /** Says that the target is somebody else's, whose refusal stands. */
  public Letter external() {
    external = true;
    return this;
  }

  /** Says that the call carried a user's credentials, and not the service's. */
  public Letter userCredentials() {
    userCredentials = true;
    return this;
  }

  /** What {@link #send} will answer, without sending. */
  public Verdict verdict() {
    if (unrepeatable && !json.has("idempotencyKey") && failure.mayHaveTakenEffect()) {
      return Verdict.PARK;
    }
    Verdict byStatus = Verdict.of(failure.httpStatus(), external, userCredentials);
    // A Kafka record has no caller to whom the failure could be returned.
    return byStatus == Verdict.RETURN && json.has("record") ? Verdict.PARK : byStatus;
  }

  /**
   * Waits until Kafka has the letter, whether or not Weir is running.
   *
   * @throws UnconfirmedException if Kafka refuses it, or is silent for 10 s
   * @throws IllegalArgumentException if its JSON has more than 4 MiB; nothing is sent
   */
  public Verdict send() {
    Verdict verdict = verdict();
    byte[] bytes =
        json.put("origin", external ? "external" : "internal")
            .put("auth", userCredentials ? "user" : "service")
            .put("returned", verdict == Verdict.RETURN ? true : null)
            .bytes();
    if (bytes.length > Limits.LETTER_BYTES) {
      throw new IllegalArgumentException(
          "the letter has " + bytes.length + " bytes: the limit is " + Limits.LETTER_BYTES);
    }
    post.accept(json.text("id"), bytes);
    return verdict;
  }

  private Letter named(String field, String text) {
    json.put(field, text == null || text.isBlank() ? null : Limits.name(field, text));
    return this;
  }
}
