package weir.spring.listeners;

import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.util.PropertyPlaceholderHelper;

/**
 * Tells whether a consumer group belongs to this instance alone, as that of a listener which
 * invalidates a cache does. It goes by where the group's id comes from: a UUID that the
 * configuration spells out is the same on every instance.
 */
final class InstanceGroups {
  private static final Pattern OWN_PROPERTY =
      Pattern.compile(
          "(?i)random\\..+|(.+\\.client\\.)?hostname|computername|(.+[._-])?pod[._-]?(name|ip|uid)"
              + "|(spring\\.application\\.)?pid|weir\\.instance");

  /** This stands for the value of such a property in a text whose placeholders are resolved. */
  private static final String OWN_VALUE = "#{random}";

  private static final Pattern OWN_EXPRESSION =
      Pattern.compile("(?i)#\\{.*(random|hostname|getLocalHost|nanoTime|currentTimeMillis)");
  private static final Pattern UUID =
      Pattern.compile("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}");

  /** A host's name without a digit may be just that of the service, as in Docker Compose. */
  private static final Pattern NUMBERED_HOST = Pattern.compile("(?=.*\\d)(?=.*\\p{Alpha}).{4,}");

  private static final PropertyPlaceholderHelper PLACEHOLDERS =
      new PropertyPlaceholderHelper("${", "}", ":", '\\', true);

  private final ConfigurableEnvironment environment;

  InstanceGroups(ConfigurableEnvironment environment) {
    this.environment = environment;
  }

  /** Returns the texts in a listener's annotation that may give its group. */
  static Stream<String> sources(KafkaListener listener) {
    Stream<String> properties =
        Arrays.stream(listener.properties())
            .filter(line -> line.strip().startsWith("group.id"))
            .map(line -> line.strip().replaceFirst("group\\.id[\\s=:]*", ""));
    boolean isById = listener.groupId().isEmpty() && listener.idIsGroup();
    return Stream.concat(properties, Stream.of(isById ? listener.id() : listener.groupId()))
        .filter(text -> !text.isEmpty());
  }

  /**
   * Returns whether no other instance has this group.
   *
   * @param sources the texts from which the group's id may have come, with their placeholders
   */
  boolean isOwn(String group, List<String> sources) {
    if (namesThisHost(group)) {
      return true;
    }
    List<String> texts =
        sources.stream().map(text -> PLACEHOLDERS.replacePlaceholders(text, this::value)).toList();
    if (texts.contains(group)) {
      return false;
    }
    return texts.stream().anyMatch(text -> OWN_EXPRESSION.matcher(text).find())
        || UUID.matcher(group).results().map(MatchResult::group).anyMatch(this::isGenerated);
  }

  private boolean namesThisHost(String group) {
    // The JVM's name is PID@HOST.
    String host = ManagementFactory.getRuntimeMXBean().getName().replaceFirst("^\\d+@", "");
    return Stream.of(host, environment.getProperty("HOSTNAME", ""))
        .map(name -> name.replaceFirst("\\..*", ""))
        .filter(NUMBERED_HOST.asMatchPredicate())
        .map(name -> "(?<!\\p{Alnum})" + Pattern.quote(name) + "(?!\\p{Alnum})")
        .anyMatch(word -> Pattern.compile(word).matcher(group).find());
  }

  /** Returns a property as it is written, so that the placeholders within it are seen too. */
  private String value(String name) {
    if (OWN_PROPERTY.matcher(name).matches()) {
      return OWN_VALUE;
    }
    return environment.getPropertySources().stream()
        .map(source -> source.getProperty(name))
        .filter(Objects::nonNull)
        .map(Object::toString)
        .findFirst()
        .orElse(null);
  }

  private boolean isGenerated(String uuid) {
    for (var source : environment.getPropertySources()) {
      if (source instanceof EnumerablePropertySource<?> listed
          && Arrays.stream(listed.getPropertyNames())
              .anyMatch(name -> String.valueOf(listed.getProperty(name)).contains(uuid))) {
        return false;
      }
    }
    return true;
  }
}
