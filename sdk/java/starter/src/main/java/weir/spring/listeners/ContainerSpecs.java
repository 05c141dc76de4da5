package weir.spring.listeners;

import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.support.TopicPartitionOffset;
import weir.spring.queues.QueueSpec;

/** Describes a listener container as a queue, which is the unit that Weir pauses and scales. */
final class ContainerSpecs {
  /**
   * The prefix of the ids that Spring generates. It numbers them in the order in which it meets the
   * listeners, so they can change between deploys and are not used as queue names.
   */
  private static final String GENERATED =
      "org.springframework.kafka.KafkaListenerEndpointContainer#";

  private ContainerSpecs() {}

  /** Describes a container. Its name is the id that the application gave, or GROUP:TOPIC,TOPIC. */
  static QueueSpec of(MessageListenerContainer container) {
    ContainerProperties properties = container.getContainerProperties();
    Stream<String> named = Stream.empty();
    if (properties.getTopics() != null) {
      named = Arrays.stream(properties.getTopics());
    } else if (properties.getTopicPartitions() != null) {
      named = Arrays.stream(properties.getTopicPartitions()).map(TopicPartitionOffset::getTopic);
    }
    List<String> topics = named.distinct().sorted().toList();
    Pattern pattern = properties.getTopicPattern();
    String group = container.getGroupId();
    String name = container.getListenerId();
    if (name == null || name.startsWith(GENERATED)) {
      String reads = new QueueSpec(name, group, topics, pattern).subscription();
      name = group == null ? reads : group + ":" + reads;
    }
    return new QueueSpec(QueueSpec.legal(name), group, topics, pattern);
  }
}
