package weir.spring.listeners;

import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.kafka.event.ConsumerStartingEvent;
import org.springframework.kafka.event.ConsumerStoppedEvent;
import org.springframework.kafka.event.ConsumerStoppingEvent;
import org.springframework.kafka.listener.BatchInterceptor;
import org.springframework.kafka.listener.CompositeBatchInterceptor;
import org.springframework.kafka.listener.CompositeRecordInterceptor;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.RecordInterceptor;
import org.springframework.kafka.listener.SeekUtils;

/**
 * The interceptors that run on the consumers' threads around each poll, record and batch. They
 * enforce Weir's pause and throttle, and count the records and the busy time that heartbeats
 * report.
 */
final class ConsumerHooks
    implements RecordInterceptor<Object, Object>, BatchInterceptor<Object, Object> {
  // A handle is the starter's state for one consumer. current() gives that of the calling thread.
  private final ConsumerHandles handles;
  private final PauseController pauses;
  private final ThrottleController throttles;
  private final Turn turn;

  private ConsumerHooks(
      ConsumerHandles handles, PauseController pauses, ThrottleController throttles, Turn turn) {
    this.turn = turn;
    this.throttles = throttles;
    this.handles = handles;
    this.pauses = pauses;
  }

  /** Installs the hooks beside the application's own. They act from the container's next start. */
  static void install(
      ConcurrentMessageListenerContainer<Object, Object> container,
      ConsumerHandles handles,
      PauseController pauses,
      ThrottleController throttles,
      StaticMembers staticMembers,
      Turn turn,
      Runnable onChange) {
    PollState.requireReadable();
    ConsumerHooks hooks = new ConsumerHooks(handles, pauses, throttles, turn);
    RecordInterceptor<Object, Object> forRecords = ContainerInternals.recordInterceptor(container);
    BatchInterceptor<Object, Object> forBatches = ContainerInternals.batchInterceptor(container);
    container.setRecordInterceptor(
        forRecords == null ? hooks : new CompositeRecordInterceptor<>(hooks, forRecords));
    container.setBatchInterceptor(
        forBatches == null ? hooks : new CompositeBatchInterceptor<>(hooks, forBatches));

    // An ApplicationListener might be called on another thread than the consumer's.
    // onChange wakes the thread that applies Weir's pause and consumer count to the container.
    ApplicationEventPublisher publisher = container.getApplicationEventPublisher();
    container.setApplicationEventPublisher(
        event -> {
          if (event instanceof ConsumerStartingEvent starting) {
            pauses.addConsumer((MessageListenerContainer) starting.getSource());
            onChange.run();
          } else if (event instanceof ConsumerStoppingEvent stopping) {
            staticMembers.onStopping(stopping.getConsumer());
          } else if (event instanceof ConsumerStoppedEvent) {
            turn.end();
            throttles.onStopped(handles.current());
            handles.removeCurrent();
            onChange.run();
          }
          if (publisher != null) {
            publisher.publishEvent(event);
          }
        });
  }

  @Override
  public void setupThreadState(Consumer<?, ?> consumer) {
    ConsumerHandle handle = handles.current();
    if (handle != null) {
      if (handle.mustSeekToCommits) {
        seekToCommits(handle, consumer);
      }
      throttles.beforePoll(handle, consumer);
      // This notes whether the consumer has paused all its partitions.
      pauses.beforePoll(handle, consumer);
    }
  }

  @Override
  public void clearThreadState(Consumer<?, ?> consumer) {
    turn.end();
    ConsumerHandle handle = handles.current();
    if (handle != null) {
      handle.endBusyPeriod();
      if (handle.throttled != null) {
        handle.throttled.afterRecords();
      }
      handle.pollState.pauseWhileRecordsAreSetAside();
      handle.isInErrorHandler = false;
      pauses.afterErrorHandler(handle);
      pauses.keepDirectPauses(handle, consumer);
      // This pauses the consumer again if the application has resumed it during Weir's pause.
      pauses.enforce(handle);
    }
  }

  @Override
  public ConsumerRecord<Object, Object> intercept(
      ConsumerRecord<Object, Object> record, Consumer<Object, Object> consumer) {
    begin(1);
    return record;
  }

  @Override
  public ConsumerRecords<Object, Object> intercept(
      ConsumerRecords<Object, Object> records, Consumer<Object, Object> consumer) {
    begin(records.count());
    return records;
  }

  @Override
  public void success(ConsumerRecord<Object, Object> record, Consumer<Object, Object> consumer) {
    countProcessed();
  }

  @Override
  public void success(ConsumerRecords<Object, Object> records, Consumer<Object, Object> consumer) {
    countProcessed();
  }

  @Override
  public void failure(
      ConsumerRecord<Object, Object> record, Exception fault, Consumer<Object, Object> consumer) {
    ConsumerHandle handle = handles.current();
    // A retry that is not due yet has not reached the listener.
    if (handle != null && !SeekUtils.isBackoffException(fault)) {
      handle.countFailed(1);
    }
  }

  @Override
  public void failure(
      ConsumerRecords<Object, Object> records, Exception fault, Consumer<Object, Object> consumer) {
    ConsumerHandle handle = handles.current();
    if (handle != null) {
      handle.countFailed(records.count());
      records.partitions().stream().findAny().ifPresent(one -> pauses.onFailedBatch(handle, one));
      if (handle.throttled != null) {
        // The error handler may repeat the batch from memory.
        handle.throttled.expectRepeats(records.count());
      }
    }
  }

  /** Makes a consumer go on from the group's commits after its pause, as a new one would. */
  private static void seekToCommits(ConsumerHandle handle, Consumer<?, ?> consumer) {
    handle.pollState.putBackRecordsSetAside(consumer);
    if (!handle.child.isPauseRequested()) {
      consumer
          .committed(consumer.assignment())
          .forEach(
              (partition, commit) -> {
                if (commit != null) {
                  consumer.seek(partition, commit);
                }
              });
      handle.mustSeekToCommits = false;
    }
  }

  private void begin(int records) {
    ConsumerHandle handle = handles.current();
    if (handle != null) {
      handle.inCall = records;
      if (!handle.isBusy()) {
        handle.beginBusyPeriod();
        pauses.enforce(handle);
      }
    }
    turn.takeForConsumer();
  }

  private void countProcessed() {
    ConsumerHandle handle = handles.current();
    if (handle != null) {
      handle.countProcessed();
    }
  }
}
