package weir.spring;

import java.util.Comparator;
import java.util.Map;
import java.util.Optional;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.core.ResolvableType;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.ProducerFactory;
import weir.spring.queues.Reconciler;
import weir.spring.queues.Workload;
import weir.spring.wire.Connection;

/**
 * Chooses which of the application's Kafka settings the starter's own clients use.
 *
 * <p>Boot creates a consumer and a producer factory whether or not they are used, so one of them
 * may point nowhere. The primary connection is one that is certainly in use: a listener's, or else
 * the producer's. Another connection is used only if it reaches the same brokers.
 */
final class Connections {
  private final BeanFactory beans;
  // This has all the listeners that Weir controls, including any that the starter itself created.
  private final Reconciler reconciler;
  private final Map<String, String> overrides;

  Connections(BeanFactory beans, Reconciler reconciler, WeirProperties settings) {
    this.beans = beans;
    this.reconciler = reconciler;
    overrides = settings.kafkaOverrides();
  }

  /** Returns the connection with which the starter reads Weir's topics. */
  Connection reading() {
    return ofListener().orElseGet(() -> ifSameBrokers(ofConsumerFactory())).with(overrides);
  }

  /** Returns the connection with which the starter writes to Weir's topics. */
  Connection writing() {
    return ifSameBrokers(ofProducerFactory()).with(overrides);
  }

  /**
   * Returns the connection for reading a failed record again, if Weir does not control the consumer
   * that read it.
   */
  Connection ofOtherConsumers() {
    return ofConsumerFactory().orElseGet(this::primary);
  }

  private Connection ifSameBrokers(Optional<Connection> preferred) {
    Connection primary = primary();
    return preferred.filter(primary::reachesSameAs).orElse(primary);
  }

  private Connection primary() {
    return ofListener()
        .or(this::ofProducerFactory)
        .or(this::ofConsumerFactory)
        .orElseGet(() -> new Connection(Map.of("bootstrap.servers", "127.0.0.1:9092")));
  }

  /** Returns the connection of the first listener by name, since the registry has no order. */
  private Optional<Connection> ofListener() {
    return reconciler.all().stream()
        .filter(listener -> !reconciler.isStartersOwn(listener))
        .min(Comparator.comparing(listener -> listener.spec().name()))
        .map(Workload::connection);
  }

  private Optional<Connection> ofConsumerFactory() {
    Optional<ConsumerFactory<?, ?>> factory = bean(ConsumerFactory.class);
    return factory.map(found -> new Connection(found.getConfigurationProperties()));
  }

  private Optional<Connection> ofProducerFactory() {
    Optional<ProducerFactory<?, ?>> factory = bean(ProducerFactory.class);
    return factory.map(found -> new Connection(found.getConfigurationProperties()));
  }

  /** Returns the primary bean of a type, or else the first. */
  private <T> Optional<T> bean(Class<?> type) {
    ObjectProvider<T> provider = beans.getBeanProvider(ResolvableType.forClass(type));
    return Optional.ofNullable(provider.getIfUnique())
        .or(() -> provider.orderedStream().findFirst());
  }
}
