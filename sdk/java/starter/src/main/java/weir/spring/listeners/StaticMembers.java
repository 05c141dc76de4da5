package weir.spring.listeners;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.MemberToRemove;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.UnknownMemberIdException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.wire.Connection;

/**
 * Removes a listener's closed consumers from their group, if they have a {@code group.instance.id}.
 * Such a member otherwise keeps its partitions until its session times out, and meanwhile Weir
 * cannot move the group's offsets.
 */
final class StaticMembers {
  private static final Logger log = LoggerFactory.getLogger(StaticMembers.class);
  private static final Duration TIMEOUT = Duration.ofSeconds(10);

  private final Connection connection;
  private final String group;
  private final Set<String> closed = ConcurrentHashMap.newKeySet();

  StaticMembers(Connection connection, String group) {
    this.connection = connection;
    this.group = group;
  }

  /** Notes a consumer that is about to close, on its own thread. */
  void onStopping(Consumer<?, ?> consumer) {
    try {
      consumer.groupMetadata().groupInstanceId().ifPresent(closed::add);
    } catch (KafkaException e) {
      log.debug("The consumer is in no group", e);
    }
  }

  /** Removes the members that have closed. None of the listener's consumers may be running. */
  void removeClosed() throws InterruptedException {
    if (closed.isEmpty()) {
      return;
    }
    List<MemberToRemove> members = closed.stream().map(MemberToRemove::new).toList();
    closed.clear();
    var options = new RemoveMembersFromConsumerGroupOptions(members);
    options.timeoutMs((int) TIMEOUT.toMillis());
    try (Admin admin = connection.admin("weir-leave-group")) {
      admin.removeMembersFromConsumerGroup(group, options).all().get();
    } catch (ExecutionException | KafkaException e) {
      if (!(e.getCause() instanceof UnknownMemberIdException)) {
        log.warn("Static members stay in {} until their sessions end: {}", group, e.toString());
      }
    }
  }
}
