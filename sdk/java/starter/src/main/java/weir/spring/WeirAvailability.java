package weir.spring;

import org.springframework.boot.availability.ApplicationAvailabilityBean;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.AvailabilityState;
import org.springframework.boot.availability.ReadinessState;

/**
 * Boot's record of availability, which also refuses traffic while the starter holds the listeners
 * back. A rolling deploy then stops, instead of replacing instances that consume with ones that do
 * not. It publishes no event, so the readiness that the application has set is back afterwards.
 *
 * <p>An outage of the listeners' own brokers does not count. They could not consume anyway, and the
 * starter must not take the application's HTTP traffic down with Kafka.
 */
final class WeirAvailability extends ApplicationAvailabilityBean {
  private final Parts parts;

  WeirAvailability(Parts parts) {
    this.parts = parts;
  }

  @Override
  public <S extends AvailabilityState> AvailabilityChangeEvent<S> getLastChangeEvent(
      Class<S> type) {
    if (type == ReadinessState.class && !parts.kafkaIsDown && parts.board.holdsListeners()) {
      return new AvailabilityChangeEvent<>(this, type.cast(ReadinessState.REFUSING_TRAFFIC));
    }
    return super.getLastChangeEvent(type);
  }
}
