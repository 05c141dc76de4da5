package weir.spring.wire;

import java.util.function.Supplier;

/**
 * Who this instance is, and how it reaches Weir's topics. The connections are looked up when a
 * client is made, since the application's factories may not exist before.
 */
public record Link(
    String service,
    String instance,
    String prefix,
    Supplier<Connection> reading,
    Supplier<Connection> writing) {

  /** The whole name of one of Weir's topics. */
  public String topic(String name) {
    return prefix + "." + name;
  }

  /** The id of one of this instance's Kafka clients. */
  public String clientId(String role) {
    return "weir-" + role + "-" + instance.replaceAll("[^a-zA-Z0-9._-]", "_");
  }
}
