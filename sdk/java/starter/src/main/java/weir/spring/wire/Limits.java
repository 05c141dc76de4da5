package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.regex.Pattern;

/**
 * Weir's limits on the records that a client sends it, which are checked here so that nothing
 * invalid is sent.
 */
public final class Limits {
  public static final int NAME_BYTES = 255;

  /** The maximum size of free text, such as an error message. */
  public static final int TEXT_BYTES = 2_000;

  /** The maximum size of a dead letter's JSON. */
  public static final int LETTER_BYTES = 4 << 20;

  /** The maximum number of consumers of one queue. */
  public static final int CONSUMERS = 1_000;

  /** The maximum number of queues, of a queue's topics, of dependencies and of gauges. */
  public static final int ITEMS = 100;

  /** The most labels of one service. */
  public static final int LABELS = 32;

  private static final Pattern TOPIC = Pattern.compile("[a-zA-Z0-9._-]{1,249}");

  private Limits() {}

  /** Returns whether Weir accepts this as a name. */
  public static boolean isName(String text) {
    String name = text == null ? "" : text.strip();
    return !name.isEmpty()
        && fits(name, NAME_BYTES)
        && name.chars().noneMatch(Character::isISOControl);
  }

  /** Returns the trimmed name, or throws an exception that names the field. */
  public static String name(String field, String text) {
    if (!isName(text)) {
      throw new IllegalArgumentException(
          field + ": a name has 1 to " + NAME_BYTES + " bytes, and no control character");
    }
    return text.strip();
  }

  /** Returns whether Weir accepts this as a group id, which may be longer than a name. */
  public static boolean isGroup(String id) {
    return id != null && !id.isEmpty() && fits(id, Short.MAX_VALUE);
  }

  public static boolean isTopic(String name) {
    return name != null && TOPIC.matcher(name).matches();
  }

  /** Returns the trimmed topic name, or throws an exception that names the field. */
  public static String topic(String field, String name) {
    if (name == null || !isTopic(name.strip())) {
      throw new IllegalArgumentException(
          field + ": a topic's name has 1 to 249 letters, digits, dots, dashes and underscores");
    }
    return name.strip();
  }

  /** Returns the text, which may be null, or throws an exception that names the field. */
  public static String atMost(String field, String text, int bytes) {
    if (text != null && !fits(text, bytes)) {
      throw new IllegalArgumentException(field + ": the limit is " + bytes + " bytes");
    }
    return text;
  }

  /** Returns as many whole characters as fit into this many bytes of UTF-8. */
  public static String truncate(String text, int bytes) {
    if (text == null || fits(text, bytes)) {
      return text;
    }
    byte[] encoded = text.substring(0, Math.min(text.length(), bytes + 1)).getBytes(UTF_8);
    int end = bytes;
    // A byte of the form 10xxxxxx continues a character, so the cut must not fall before it.
    while ((encoded[end] & 0xC0) == 0x80) {
      end--;
    }
    return new String(encoded, 0, end, UTF_8);
  }

  /** Returns whether the UTF-8 of a text fits. One Java char takes at most three bytes. */
  private static boolean fits(String text, int bytes) {
    return text.length() <= bytes / 3
        || (text.length() <= bytes && text.getBytes(UTF_8).length <= bytes);
  }
}
