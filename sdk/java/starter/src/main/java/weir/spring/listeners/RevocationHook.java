package weir.spring.listeners;

import java.util.Collection;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.listener.ConsumerAwareRebalanceListener;

/**
 * Tells a throttled consumer which partitions it has lost, so that it drops the records that it has
 * fetched from them. Every call also goes to the container's own rebalance listener.
 */
record RevocationHook(ConsumerRebalanceListener own, ConsumerHandles handles)
    implements ConsumerAwareRebalanceListener {
  @Override
  public void onPartitionsRevokedBeforeCommit(
      Consumer<?, ?> consumer, Collection<TopicPartition> partitions) {
    try {
      if (own instanceof ConsumerAwareRebalanceListener aware) {
        aware.onPartitionsRevokedBeforeCommit(consumer, partitions);
      } else if (own != null) {
        own.onPartitionsRevoked(partitions);
      }
    } catch (RuntimeException fault) {
      // Kafka revokes the partitions anyway, and Spring makes no further call.
      drop(partitions);
      throw fault;
    }
  }

  @Override
  public void onPartitionsRevokedAfterCommit(
      Consumer<?, ?> consumer, Collection<TopicPartition> partitions) {
    try {
      if (own instanceof ConsumerAwareRebalanceListener aware) {
        aware.onPartitionsRevokedAfterCommit(consumer, partitions);
      }
    } finally {
      drop(partitions);
    }
  }

  // Spring follows this with the two calls of a revocation, unless it throws.
  @Override
  public void onPartitionsLost(Consumer<?, ?> consumer, Collection<TopicPartition> partitions) {
    try {
      if (own instanceof ConsumerAwareRebalanceListener aware) {
        aware.onPartitionsLost(consumer, partitions);
      } else if (own != null) {
        own.onPartitionsLost(partitions);
      }
    } catch (RuntimeException fault) {
      drop(partitions);
      throw fault;
    }
  }

  @Override
  public void onPartitionsAssigned(Consumer<?, ?> consumer, Collection<TopicPartition> partitions) {
    if (own instanceof ConsumerAwareRebalanceListener aware) {
      aware.onPartitionsAssigned(consumer, partitions);
    } else if (own != null) {
      own.onPartitionsAssigned(partitions);
    }
  }

  private void drop(Collection<TopicPartition> partitions) {
    // This is the starter's state for the consumer of the calling thread.
    ConsumerHandle handle = handles.current();
    if (handle != null && handle.throttled != null) {
      handle.throttled.onRevoked(partitions);
    }
  }
}
