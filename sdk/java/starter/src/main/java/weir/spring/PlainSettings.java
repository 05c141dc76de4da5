package weir.spring;

import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.kafka.common.utils.Utils;
import weir.spring.WeirProperties.Obey;

/**
 * Reads the settings under {@code weir} without Spring's binder. As in Spring Boot, an environment
 * variable such as {@code WEIR_PREFIX} takes precedence over the property {@code weir.prefix}.
 */
final class PlainSettings {
  private static final Pattern DURATION = Pattern.compile("(\\d{1,9})\\s*(ms|s|m|h)?");
  private static final Map<String, Long> MILLIS =
      Map.of("ms", 1L, "s", 1_000L, "m", 60_000L, "h", 3_600_000L);

  private final Map<String, Object> properties;
  private final Map<String, String> environment;

  private PlainSettings(Properties properties, Map<String, String> environment) {
    this.properties = Utils.propsToMap(properties);
    this.environment = environment;
  }

  /** Returns the settings, or throws an {@link IllegalArgumentException} that names a bad one. */
  static WeirProperties read(Properties properties, Map<String, String> environment) {
    PlainSettings given = new PlainSettings(properties, environment);
    String obey = given.choice("obey", "or-run", "or-hold", "never");
    return new WeirProperties(
        given.choice("enabled", "true", "false").equals("true"),
        given.text("service", null),
        given.text("instance", null),
        given.text("description", null),
        given.map("labels"),
        given.text("version", null),
        null,
        given.list("dependencies"),
        false,
        given.duration("heartbeat-interval", "5s"),
        given.text("prefix", null),
        given.text("brokers", null),
        given.map("kafka"),
        Obey.valueOf(variable(obey)),
        given.duration("control-timeout", "15s"),
        given.duration("shutdown-timeout", "25s"),
        given.list("exclude"),
        List.of(),
        1,
        null,
        List.of());
  }

  private static String variable(String name) {
    return name.toUpperCase(Locale.ROOT).replace('-', '_');
  }

  private String text(String name, String otherwise) {
    Object property = properties.getOrDefault("weir." + name, "");
    String text = environment.getOrDefault("WEIR_" + variable(name), property.toString());
    return text.isBlank() ? otherwise : text.strip();
  }

  /** Returns one of the words, of which the first is the default. */
  private String choice(String name, String... words) {
    String word = text(name, words[0]).toLowerCase(Locale.ROOT).replace('_', '-');
    if (!List.of(words).contains(word)) {
      throw new IllegalArgumentException("weir." + name + " is one of " + String.join(", ", words));
    }
    return word;
  }

  private Duration duration(String name, String otherwise) {
    Matcher parts = DURATION.matcher(text(name, otherwise).toLowerCase(Locale.ROOT));
    if (!parts.matches()) {
      throw new IllegalArgumentException("weir." + name + " is a time such as 500ms or 5s");
    }
    long unit = parts.group(2) == null ? 1 : MILLIS.get(parts.group(2));
    return Duration.ofMillis(Long.parseLong(parts.group(1)) * unit);
  }

  private List<String> list(String name) {
    return Arrays.stream(text(name, "").split(",")).filter(item -> !item.isBlank()).toList();
  }

  private Map<String, String> map(String name) {
    Map<String, String> found = new HashMap<>();
    Utils.entriesWithPrefix(properties, "weir." + name + ".")
        .forEach((key, value) -> found.put(key, value.toString()));
    Utils.entriesWithPrefix(environment, "WEIR_" + variable(name) + "_")
        .forEach((key, value) -> found.put(key.toLowerCase(Locale.ROOT).replace('_', '.'), value));
    return found;
  }
}
