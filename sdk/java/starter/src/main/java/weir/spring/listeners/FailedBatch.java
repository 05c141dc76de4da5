package weir.spring.listeners;

import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.listener.MessageListenerContainer;

/**
 * A batch that Spring's error handler may be repeating from memory. The handler does not look at
 * the pause flag of a single consumer, which is the one that Weir sets. It does put the batch back
 * once the container says that one of the batch's partitions is to be paused.
 */
final class FailedBatch {
  private final MessageListenerContainer container;
  // The child is Spring's container for the one consumer that has the batch.
  private final MessageListenerContainer child;
  private final TopicPartition partition;
  private boolean hasPausedChild;
  private boolean hasEnded;

  FailedBatch(
      MessageListenerContainer container,
      MessageListenerContainer child,
      TopicPartition partition) {
    this.container = container;
    this.child = child;
    this.partition = partition;
  }

  synchronized void stopRepeats() {
    if (hasEnded) {
      return;
    }
    // Spring Kafka 3 answers from a set of the container's own, and 4.2 from its consumers' sets.
    ContainerInternals.ownPausedPartitions(container).add(partition);
    if (!container.isPartitionPauseRequested(partition)) {
      child.pausePartition(partition);
      hasPausedChild = true;
    }
  }

  /** Undoes {@link #stopRepeats}, once the error handler has returned. */
  synchronized void end() {
    hasEnded = true;
    ContainerInternals.ownPausedPartitions(container).remove(partition);
    if (hasPausedChild) {
      child.resumePartition(partition);
      // The application may have paused the partition meanwhile.
      if (container.isPartitionPauseRequested(partition)) {
        child.pausePartition(partition);
      }
    }
  }
}
