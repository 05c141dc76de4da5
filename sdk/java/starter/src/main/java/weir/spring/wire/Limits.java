package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.regex.Pattern;

/** The bounds past which Weir rejects an event, so that none such is sent. */
public final class Limits {
  public static final int NAME_BYTES = 255;
  public static final int TEXT_BYTES = 2_000;
  public static final int LETTER_BYTES = 4 << 20;
  public static final int CONSUMERS = 1_000;

  /** Of queues, of a queue's topics, of dependencies and of gauges. */
  public static final int ITEMS = 100;

  private static final Pattern TOPIC = Pattern.compile("[a-zA-Z0-9._-]{1,249}");

  private Limits() {}

  /** Whether Weir takes this as a name. */
  public static boolean isName(String text) {
    String name = text == null ? "" : text.strip();
    return !name.isEmpty()
        && fits(name, NAME_BYTES)
        && name.chars().noneMatch(Character::isISOControl);
  }

  /** The name without the space around it, or an exception that names the field. */
  public static String name(String field, String text) {
    if (!isName(text)) {
      throw new IllegalArgumentException(
          field + ": a name has 1 to " + NAME_BYTES + " bytes, and no control character");
    }
    return text.strip();
  }

  /** Whether Weir takes this as a group id, which it neither trims nor holds to a name's length. */
  public static boolean isGroup(String id) {
    return id != null && !id.isEmpty() && fits(id, Short.MAX_VALUE);
  }

  public static boolean isTopic(String name) {
    return name != null && TOPIC.matcher(name).matches();
  }

  /** The topic's name without the space around it, or an exception that names the field. */
  public static String topic(String field, String name) {
    if (name == null || !isTopic(name.strip())) {
      throw new IllegalArgumentException(
          field + ": a topic's name has 1 to 249 letters, digits, dots, dashes and underscores");
    }
    return name.strip();
  }

  /** The text, which may be null, or an exception that names the field. */
  public static String atMost(String field, String text, int bytes) {
    if (text != null && !fits(text, bytes)) {
      throw new IllegalArgumentException(field + ": the limit is " + bytes + " bytes");
    }
    return text;
  }

  /** As many whole characters as fit into so many bytes of UTF-8. */
  public static String cut(String text, int bytes) {
    if (text == null || fits(text, bytes)) {
      return text;
    }
    byte[] encoded = text.substring(0, Math.min(text.length(), bytes + 1)).getBytes(UTF_8);
    int end = bytes;
    while ((encoded[end] & 0xC0) == 0x80) {
      end--;
    }
    return new String(encoded, 0, end, UTF_8);
  }

  private static boolean fits(String text, int bytes) {
    return text.length() <= bytes / 3
        || (text.length() <= bytes && text.getBytes(UTF_8).length <= bytes);
  }
}
