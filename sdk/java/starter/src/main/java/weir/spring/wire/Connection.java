package weir.spring.wire;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/**
 * How to reach Kafka and log in, taken from one of the application's clients without its group,
 * serializers, interceptors, transactions and tuning.
 */
public final class Connection {
  /**
   * The consumer and producer properties that do not concern the connection. Keys that Kafka does
   * not know are not among them, since SSL bundles and login modules read their own.
   */
  private static final Set<String> LEFT_OUT = leftOut();

  private static final int REFUSAL_TIMEOUT_MS = 200;

  private final Map<String, Object> settings;

  /** Takes what concerns the connection from a consumer's or a producer's properties. */
  public Connection(Map<String, ?> client) {
    settings = new HashMap<>(client);
    settings.keySet().removeAll(LEFT_OUT);
  }

  private static Set<String> leftOut() {
    Set<String> keys = new HashSet<>(ConsumerConfig.configNames());
    keys.addAll(ProducerConfig.configNames());
    keys.removeAll(AdminClientConfig.configNames());
    keys.addAll(Set.of("client.id", "retries", "request.timeout.ms", "default.api.timeout.ms"));
    return keys;
  }

  /** Returns a copy with these properties on top. */
  public Connection with(Map<String, ?> overrides) {
    Connection changed = new Connection(settings);
    changed.settings.putAll(overrides);
    return changed;
  }

  /** Returns whether both connections have the same brokers and security protocol. */
  public boolean reachesSameAs(Connection other) {
    return brokers().equals(other.brokers()) && protocol().equals(other.protocol());
  }

  /** Returns the properties for a consumer of Weir's topics, which reads committed records. */
  public Map<String, Object> readerProperties(String clientId, Map<String, ?> own) {
    Map<String, Object> all = new HashMap<>(settings);
    all.put("client.id", clientId);
    all.put("key.deserializer", ByteArrayDeserializer.class);
    all.put("value.deserializer", ByteArrayDeserializer.class);
    all.put("isolation.level", "read_committed");
    all.put("enable.auto.commit", false);
    // An auto-created topic would have neither Weir's partitions nor its compaction.
    all.put("allow.auto.create.topics", false);
    all.putAll(own);
    return all;
  }

  public Consumer<byte[], byte[]> reader(String clientId, Map<String, ?> own) {
    return new KafkaConsumer<>(readerProperties(clientId, own));
  }

  /** Creates a producer with the connection settings, and {@code own} on top. */
  public Producer<byte[], byte[]> writer(String clientId, Map<String, ?> own) {
    Map<String, Object> all = new HashMap<>(settings);
    all.put("client.id", clientId);
    all.putAll(own);
    return new KafkaProducer<>(all, new ByteArraySerializer(), new ByteArraySerializer());
  }

  public Admin admin(String clientId) {
    return Admin.create(with(Map.of("client.id", clientId)).settings);
  }

  /**
   * Throws if every broker refuses connections, which Kafka's clients report only as a timeout. A
   * broker that is slow or has a bad address is left to them.
   */
  void requireListening() {
    for (String broker : brokers()) {
      if (!refuses(broker)) {
        return;
      }
    }
    throw new KafkaException("the connection is refused by " + String.join(", ", brokers()));
  }

  private static boolean refuses(String broker) {
    String host = Utils.getHost(broker);
    try {
      for (InetAddress address : InetAddress.getAllByName(Objects.requireNonNull(host))) {
        try (Socket socket = new Socket(Proxy.NO_PROXY)) {
          socket.connect(new InetSocketAddress(address, Utils.getPort(broker)), REFUSAL_TIMEOUT_MS);
          return false;
        } catch (ConnectException refused) {
          continue;
        }
      }
      return true;
    } catch (IOException | RuntimeException other) {
      return false;
    }
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Connection that && settings.equals(that.settings);
  }

  @Override
  public int hashCode() {
    return settings.hashCode();
  }

  private Set<String> brokers() {
    Object servers = settings.get("bootstrap.servers");
    Collection<?> all =
        servers instanceof Collection<?> list
            ? list
            : Arrays.asList(String.valueOf(servers).split(","));
    return all.stream().map(server -> server.toString().strip()).collect(Collectors.toSet());
  }

  private String protocol() {
    Object protocol = settings.getOrDefault("security.protocol", "PLAINTEXT");
    return String.valueOf(protocol).strip().toUpperCase(Locale.ROOT);
  }
}
