package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.jr.ob.JSON;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A JSON object, built on Jackson jr. Boot 3 and 4 have different versions of Jackson, and adding
 * either would change how Spring Kafka maps the application's headers.
 *
 * <p>A field of the wrong type, or a required one that is missing, throws {@link
 * IllegalArgumentException}.
 */
public final class Json {
  private static final JSON CODEC =
      JSON.std.with(JSON.Feature.USE_BIG_DECIMAL_FOR_FLOATS, JSON.Feature.WRITE_NULL_PROPERTIES);

  private final Map<String, Object> fields;

  /** Creates an object with no fields. */
  public Json() {
    this(new LinkedHashMap<>());
  }

  private Json(Map<String, Object> fields) {
    this.fields = fields;
  }

  /** Reads a record's value. */
  public static Json parse(byte[] bytes) {
    return of(parseValue(new String(bytes, UTF_8)));
  }

  /** Reads any one JSON value, as maps, lists and scalars. */
  public static Object parseValue(String text) {
    String clean = text.startsWith("\uFEFF") ? text.substring(1) : text;
    try (JsonParser parser = CODEC.getStreamingFactory().createParser(clean)) {
      Object value = CODEC.anyFrom(parser);
      if (parser.nextToken() != null) {
        throw new IllegalArgumentException("not JSON: more follows the first value");
      }
      return value;
    } catch (IOException e) {
      throw new IllegalArgumentException("not JSON: " + e.getMessage(), e);
    }
  }

  /** Writes what {@link #parseValue} reads. */
  public static String write(Object value) {
    try {
      return CODEC.asString(value);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Views a parsed value as an object. */
  @SuppressWarnings("unchecked")
  public static Json of(Object value) {
    if (value instanceof Map<?, ?> map) {
      return new Json((Map<String, Object>) map);
    }
    throw new IllegalArgumentException("a JSON object is expected");
  }

  /** Sets a field, or removes it if the value is null. */
  public Json put(String name, Object value) {
    if (value == null) {
      fields.remove(name);
    } else {
      fields.put(name, value instanceof Json json ? json.fields : value);
    }
    return this;
  }

  /** Sets a field to an array of objects. */
  public Json putAll(String name, List<Json> objects) {
    return put(name, objects.stream().map(Json::fields).toList());
  }

  public Map<String, Object> fields() {
    return fields;
  }

  public boolean has(String name) {
    return fields.get(name) != null;
  }

  /** Throws unless each field is there. */
  public Json require(String... names) {
    for (String name : names) {
      if (!has(name)) {
        throw new IllegalArgumentException("the field " + name + " is missing");
      }
    }
    return this;
  }

  /** Returns a text field, or null if it is absent. */
  public String text(String name) {
    return typed(name, String.class, "text");
  }

  /** Returns a boolean field, or false if it is absent. */
  public boolean flag(String name) {
    return Boolean.TRUE.equals(typed(name, Boolean.class, "true or false"));
  }

  /** Returns a whole number that is not negative, or null if the field is absent. */
  public Long count(String name) {
    Number number = typed(name, Number.class, "a number");
    try {
      Long count = number == null ? null : new BigDecimal(number.toString()).longValueExact();
      if (count == null || count >= 0) {
        return count;
      }
      throw new IllegalArgumentException(name + " is negative");
    } catch (ArithmeticException e) {
      throw new IllegalArgumentException(name + " is no whole number of 64 bits", e);
    }
  }

  /** Returns the field's content, which is empty if the field is absent. */
  public Json object(String name) {
    return has(name) ? of(typed(name, Map.class, "an object")) : new Json();
  }

  /** Returns the field's content, which is empty if the field is absent. */
  public List<Json> objects(String name) {
    List<?> items = has(name) ? typed(name, List.class, "an array") : List.of();
    return items.stream().map(Json::of).toList();
  }

  /** Returns UTF-8. Half a surrogate pair, which Weir would reject, becomes a "?". */
  public byte[] bytes() {
    return toString().getBytes(UTF_8);
  }

  @Override
  public String toString() {
    return write(fields);
  }

  private <T> T typed(String name, Class<T> type, String expected) {
    Object value = fields.get(name);
    if (value != null && !type.isInstance(value)) {
      throw new IllegalArgumentException(name + " is not " + expected);
    }
    return type.cast(value);
  }
}
