package weir.spring.streams;

import java.util.Collection;
import java.util.Properties;
import java.util.stream.IntStream;
import org.apache.kafka.streams.KafkaClientSupplier;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.context.ApplicationContext;
import org.springframework.context.Phased;
import org.springframework.kafka.config.KafkaStreamsCustomizer;
import org.springframework.kafka.config.StreamsBuilderFactoryBean;
import weir.spring.queues.Reconciler;

/**
 * Hands the topology of each {@link StreamsBuilderFactoryBean} to the {@link Reconciler}, which
 * pauses and scales it for Weir. Both {@code @EnableKafkaStreams} and Spring Cloud Stream's Kafka
 * Streams binder define such beans.
 */
public final class FactoryBeans {
  private static final Logger log = LoggerFactory.getLogger(FactoryBeans.class);

  /** The bean with which the Kafka Streams binder starts its factory beans. */
  private static final String BINDER_STARTER = "streamsBuilderFactoryManager";

  private FactoryBeans() {}

  /** Returns the lifecycle phases in which topologies start. */
  public static IntStream phases(ApplicationContext context) {
    IntStream own = all(context).stream().mapToInt(Phased::getPhase);
    return context.containsBean(BINDER_STARTER)
            && context.getBean(BINDER_STARTER) instanceof Phased binder
        ? IntStream.concat(own, IntStream.of(binder.getPhase()))
        : own;
  }

  /** Takes control of the topologies that have not started. If it cannot, it logs a warning. */
  public static void adopt(
      ApplicationContext context, Reconciler reconciler, Runnable onHeartbeatDue) {
    for (StreamsBuilderFactoryBean bean : all(context)) {
      try {
        adopt(bean, reconciler, onHeartbeatDue);
      } catch (ReflectiveOperationException | RuntimeException | LinkageError fault) {
        // A later Spring Kafka or Kafka Streams may have renamed what the starter reads.
        log.warn("Weir cannot steer a Kafka Streams topology", fault);
      }
    }
  }

  private static void adopt(
      StreamsBuilderFactoryBean bean, Reconciler reconciler, Runnable onHeartbeatDue)
      throws ReflectiveOperationException {
    var own =
        (KafkaStreamsCustomizer)
            new DirectFieldAccessor(bean).getPropertyValue("kafkaStreamsCustomizer");
    if (own instanceof Customizer || bean.getStreamsConfiguration() == null) {
      return;
    }
    ManagedStreams.Config config = ManagedStreams.Config.of(bean.getStreamsConfiguration());
    String name = config.spec().name();
    if (reconciler.excludes(name)) {
      return;
    }
    Class<?>[] parameters = {Topology.class, Properties.class, KafkaClientSupplier.class};
    if (bean.isRunning() || !own.getClass().getMethod("initKafkaStreams", parameters).isDefault()) {
      log.warn("Weir cannot steer {}, which the application creates itself or starts early", name);
      return;
    }
    ManagedStreams queue = new ManagedStreams(config, onHeartbeatDue);
    bean.setKafkaStreamsCustomizer(new Customizer(own, queue, reconciler));
    reconciler.add(queue, false);
  }

  private static Collection<StreamsBuilderFactoryBean> all(ApplicationContext context) {
    return context.getBeansOfType(StreamsBuilderFactoryBean.class, false, false).values();
  }

  /** Creates instances that obey Weir, and lets the application's customizer change them. */
  private record Customizer(KafkaStreamsCustomizer own, ManagedStreams queue, Reconciler reconciler)
      implements KafkaStreamsCustomizer {
    @Override
    public KafkaStreams initKafkaStreams(
        Topology topology, Properties properties, KafkaClientSupplier clients) {
      if (topology.describe().subtopologies().isEmpty()) {
        // It has only global tables, whose thread Kafka Streams can neither pause nor remove.
        reconciler.remove(queue);
        return own.initKafkaStreams(topology, properties, clients);
      }
      return new ControlledStreams(topology, properties, clients) {
        @Override
        protected ManagedStreams join() {
          return queue;
        }
      };
    }

    @Override
    public void customize(KafkaStreams streams) {
      own.customize(streams);
    }
  }
}
