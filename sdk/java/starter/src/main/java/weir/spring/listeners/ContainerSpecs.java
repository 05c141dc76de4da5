package weir.spring.listeners;

import java.lang.reflect.AnnotatedElement;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.adapter.MessagingMessageListenerAdapter;
import org.springframework.kafka.support.TopicPartitionOffset;
import org.springframework.messaging.handler.invocation.InvocableHandlerMethod;
import weir.spring.queues.QueueSpec;
import weir.spring.queues.QueueSpec.Kind;

/** Describes a listener container as a queue, which is the unit that Weir pauses and scales. */
final class ContainerSpecs {
  /**
   * The prefix of the ids that Spring generates. It numbers them in the order in which it meets the
   * listeners, so they can change between deploys and are not used as queue names.
   */
  private static final String GENERATED =
      "org.springframework.kafka.KafkaListenerEndpointContainer#";

  private ContainerSpecs() {}

  /**
   * Describes a container. Its name is the id that the application gave, or GROUP:TOPIC,TOPIC. A
   * group that only this instance has is left out of the name, which all instances must share.
   */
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
    boolean isOwn = group != null && hasOwnGroup(container, group);
    if (name == null || name.startsWith(GENERATED) || (isOwn && name.equals(group))) {
      String reads = new QueueSpec(name, group, topics, pattern).subscription();
      name = group == null ? reads : (isOwn ? "per-instance" : group) + ":" + reads;
    }
    Kind kind = isOwn ? Kind.PER_INSTANCE : Kind.SHARED;
    return new QueueSpec(QueueSpec.legal(name), group, topics, pattern, kind);
  }

  private static boolean hasOwnGroup(MessageListenerContainer container, String group) {
    if (!(ContainerInternals.context(container)
        instanceof ConfigurableApplicationContext context)) {
      return false;
    }
    List<String> sources = annotations(container).flatMap(InstanceGroups::sources).toList();
    if (sources.isEmpty() && container.getContainerProperties().getGroupId() == null) {
      sources =
          List.of(
              "${spring.kafka.consumer.group-id}", "${spring.kafka.consumer.properties.group.id}");
    }
    return new InstanceGroups(context.getEnvironment()).isOwn(group, sources);
  }

  /** Returns the annotations of the container's method, or else those of its class. */
  private static Stream<KafkaListener> annotations(MessageListenerContainer container) {
    if (!(ContainerInternals.listener(container)
        instanceof MessagingMessageListenerAdapter<?, ?> listener)) {
      return Stream.empty();
    }
    InvocableHandlerMethod method = ContainerInternals.method(listener);
    AnnotatedElement annotated =
        method == null
            ? AopUtils.getTargetClass(ContainerInternals.methods(listener).getBean())
            : method.getMethod();
    return AnnotatedElementUtils.findMergedRepeatableAnnotations(annotated, KafkaListener.class)
        .stream();
  }
}
