package weir.spring;

import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.core.ResolvableType;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.ProducerFactory;
import weir.spring.listeners.Board;
import weir.spring.listeners.Listener;
import weir.spring.wire.Connection;

/**
 * Chooses among the application's Kafka settings. Boot makes a consumer and a producer factory
 * whether or not they are used, so one of them may point nowhere. What is surely in use leads: a
 * listener, or else the producer. The other counts only if it reaches the same brokers.
 */
final class Connections {
  private final BeanFactory beans;
  private final Board board;
  private final Map<String, String> overrides = new HashMap<>();

  Connections(BeanFactory beans, Board board, WeirProperties settings) {
    this.beans = beans;
    this.board = board;
    overrides.putAll(settings.kafka());
    if (settings.brokers() != null) {
      overrides.put("bootstrap.servers", settings.brokers());
    }
  }

  Connection reading() {
    return ofListener().orElseGet(() -> agreeing(ofConsumerFactory())).with(overrides);
  }

  Connection writing() {
    return agreeing(ofProducerFactory()).with(overrides);
  }

  /** Whether the control topic is on the same brokers as the topics of every listener. */
  boolean listenersShareBrokersWithWeir() {
    Connection weir = reading();
    return board.all().stream().map(Listener::connection).allMatch(weir::reachesSameAs);
  }

  /** For the records of a consumer that is no queue. */
  Connection ofOtherConsumers() {
    return ofConsumerFactory().orElseGet(this::leading);
  }

  private Connection agreeing(Optional<Connection> preferred) {
    Connection leading = leading();
    return preferred.filter(leading::reachesSameAs).orElse(leading);
  }

  private Connection leading() {
    return ofListener()
        .or(this::ofProducerFactory)
        .or(this::ofConsumerFactory)
        .orElseGet(() -> new Connection(Map.of("bootstrap.servers", "127.0.0.1:9092")));
  }

  /** The first by name, since the registry has no order. */
  private Optional<Connection> ofListener() {
    return board.all().stream()
        .filter(listener -> !board.isUnowned(listener))
        .min(Comparator.comparing(listener -> listener.spec().name()))
        .map(Listener::connection);
  }

  private Optional<Connection> ofConsumerFactory() {
    Optional<ConsumerFactory<?, ?>> factory = bean(ConsumerFactory.class);
    return factory.map(found -> new Connection(found.getConfigurationProperties()));
  }

  private Optional<Connection> ofProducerFactory() {
    Optional<ProducerFactory<?, ?>> factory = bean(ProducerFactory.class);
    return factory.map(found -> new Connection(found.getConfigurationProperties()));
  }

  /** The primary one, or else the first. */
  private <T> Optional<T> bean(Class<?> type) {
    ObjectProvider<T> provider = beans.getBeanProvider(ResolvableType.forClass(type));
    return Optional.ofNullable(provider.getIfUnique())
        .or(() -> provider.orderedStream().findFirst());
  }
}
