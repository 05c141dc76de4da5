package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.function.Supplier;

/**
 * The identity of this instance, and its connections to Weir's topics. The connections are looked
 * up when a client is created, since the application's factories may not exist before.
 */
public record InstanceContext(
    String service,
    String instance,
    String prefix,
    Supplier<Connection> reading,
    Supplier<Connection> writing,
    Quiet quiet) {

  /** Creates the context of a client that logs as usual until its quiet begins. */
  public InstanceContext(
      String service,
      String instance,
      String prefix,
      Supplier<Connection> reading,
      Supplier<Connection> writing) {
    this(service, instance, prefix, reading, writing, new Quiet());
  }

  /** Returns the full name of one of Weir's topics. */
  public String topic(String name) {
    return prefix + "." + name;
  }

  /**
   * Returns the topic on which Weir tells this service to retry dead letters. A service name that
   * is illegal or too long for a topic is replaced by its first 30 bytes and a digest.
   */
  public String retryTopic() {
    String plain = topic("control." + service);
    if (Limits.isTopic(plain)) {
      return plain;
    }
    byte[] name = service.getBytes(UTF_8);
    StringBuilder start = new StringBuilder();
    for (int i = 0; i < Math.min(name.length, 30); i++) {
      String character = String.valueOf((char) (name[i] & 0xFF));
      start.append(Limits.isTopic(character) ? character : "-");
    }
    return topic("control." + start + "-" + Digest.of(name));
  }

  /** Returns the id for one of this instance's Kafka clients. */
  public String clientId(String role) {
    return "weir-" + role + "-" + instance.replaceAll("[^a-zA-Z0-9._-]", "_");
  }
}
