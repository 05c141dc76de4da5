package weir.spring.listeners;

import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.kafka.event.ConsumerStartingEvent;
import org.springframework.kafka.event.ConsumerStoppedEvent;
import org.springframework.kafka.listener.BatchInterceptor;
import org.springframework.kafka.listener.CompositeBatchInterceptor;
import org.springframework.kafka.listener.CompositeRecordInterceptor;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.RecordInterceptor;

/** What runs on the consumers' threads: around each poll, and around each record or batch. */
final class Hooks implements RecordInterceptor<Object, Object>, BatchInterceptor<Object, Object> {
  private final Seats seats;
  private final Gate gate;

  private Hooks(Seats seats, Gate gate) {
    this.seats = seats;
    this.gate = gate;
  }

  /** Keeps the application's interceptors and events. It acts from the container's next start. */
  static void install(
      ConcurrentMessageListenerContainer<Object, Object> container,
      Seats seats,
      Gate gate,
      Runnable onChange) {
    PollState.requireReadable();
    Hooks hooks = new Hooks(seats, gate);
    RecordInterceptor<Object, Object> forRecords = Internals.recordInterceptor(container);
    BatchInterceptor<Object, Object> forBatches = Internals.batchInterceptor(container);
    container.setRecordInterceptor(
        forRecords == null ? hooks : new CompositeRecordInterceptor<>(hooks, forRecords));
    container.setBatchInterceptor(
        forBatches == null ? hooks : new CompositeBatchInterceptor<>(hooks, forBatches));

    // An ApplicationListener might be called on another thread than the consumer's.
    ApplicationEventPublisher publisher = container.getApplicationEventPublisher();
    container.setApplicationEventPublisher(
        event -> {
          if (event instanceof ConsumerStartingEvent starting) {
            gate.seat((MessageListenerContainer) starting.getSource());
            onChange.run();
          } else if (event instanceof ConsumerStoppedEvent) {
            seats.leave();
            onChange.run();
          }
          if (publisher != null) {
            publisher.publishEvent(event);
          }
        });
  }

  @Override
  public void setupThreadState(Consumer<?, ?> consumer) {
    Seat seat = seats.current();
    if (seat != null) {
      gate.beforePoll(seat, consumer);
    }
  }

  @Override
  public void clearThreadState(Consumer<?, ?> consumer) {
    Seat seat = seats.current();
    if (seat != null) {
      seat.endBurst();
      seat.pollState.pauseWhileRecordsAreSetAside();
      gate.enforce();
    }
  }

  @Override
  public ConsumerRecord<Object, Object> intercept(
      ConsumerRecord<Object, Object> record, Consumer<Object, Object> consumer) {
    begin();
    return record;
  }

  @Override
  public ConsumerRecords<Object, Object> intercept(
      ConsumerRecords<Object, Object> records, Consumer<Object, Object> consumer) {
    begin();
    return records;
  }

  @Override
  public void success(ConsumerRecord<Object, Object> record, Consumer<Object, Object> consumer) {
    count(1);
  }

  @Override
  public void success(ConsumerRecords<Object, Object> records, Consumer<Object, Object> consumer) {
    count(records.count());
  }

  private void begin() {
    Seat seat = seats.current();
    if (seat != null && !seat.isBusy()) {
      seat.beginBurst();
      gate.enforce();
    }
  }

  private void count(int records) {
    Seat seat = seats.current();
    if (seat != null) {
      seat.count(records);
    }
  }
}
