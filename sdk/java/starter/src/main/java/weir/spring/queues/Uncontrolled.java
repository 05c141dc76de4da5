package weir.spring.queues;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.management.ObjectName;
import weir.spring.wire.Json;
import weir.spring.wire.Limits;

/**
 * A consumer in this process that Weir can neither pause nor scale. Weir must know of it, or it
 * would report a pause as applied while the consumer runs on.
 */
public record Uncontrolled(String name, String kind, String group) {
  /**
   * Returns the list for a heartbeat, without the names in {@code weir.exclude}. It has those that
   * are given, and all others that {@linkplain KafkaClients metrics} show.
   *
   * @param accountedFor the ids of Kafka clients not to list, beside those of the queues
   */
  public static List<Json> report(
      Reconciler reconciler, List<Uncontrolled> given, Collection<String> accountedFor) {
    Map<String, ObjectName> consumers = KafkaClients.groupConsumers();
    Map<String, String> streams = KafkaClients.runningStreams();
    Set<String> known = new HashSet<>(reconciler.clientIds());
    known.addAll(accountedFor);
    List<Uncontrolled> found = new ArrayList<>(given);
    // QueueSpec.legal turns any text into a name that Weir accepts.
    streams.forEach(
        (clientId, application) -> {
          if (known.add(clientId)) {
            found.add(new Uncontrolled(QueueSpec.legal(application), "kafka-streams", application));
          }
        });
    consumers.forEach(
        (clientId, bean) -> {
          // The id of a stream thread's consumer starts with that of its Kafka Streams instance.
          if (!known.contains(clientId.replaceFirst("-StreamThread-\\d+-consumer$", ""))
              && KafkaClients.isConsuming(bean)) {
            found.add(new Uncontrolled(QueueSpec.legal(clientId), "kafka-consumer", null));
          }
        });
    return found.stream()
        .filter(entry -> !reconciler.excludes(entry.name()))
        .distinct()
        .sorted(Comparator.comparing(Uncontrolled::name).thenComparing(Uncontrolled::kind))
        .limit(Limits.ITEMS)
        .map(Uncontrolled::toJson)
        .toList();
  }

  private Json toJson() {
    return new Json()
        .put("name", name)
        .put("kind", kind)
        .put("group", Limits.truncate(group, Limits.TEXT_BYTES));
  }
}
