package weir.spring.wire;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.turbo.TurboFilter;
import ch.qos.logback.core.spi.FilterReply;
import java.util.function.BooleanSupplier;
import org.slf4j.LoggerFactory;
import org.slf4j.Marker;

/** A Logback filter that drops the notes and warnings of Kafka's clients on certain threads. */
final class KafkaLogFilter extends TurboFilter {
  private final BooleanSupplier isThreadQuiet;

  private KafkaLogFilter(BooleanSupplier isThreadQuiet) {
    this.isThreadQuiet = isThreadQuiet;
  }

  /** Adds a filter, and returns the action that removes it. */
  static Runnable install(BooleanSupplier isThreadQuiet) {
    LoggerContext logs = (LoggerContext) LoggerFactory.getILoggerFactory();
    KafkaLogFilter filter = new KafkaLogFilter(isThreadQuiet);
    logs.addTurboFilter(filter);
    return () -> logs.getTurboFilterList().remove(filter);
  }

  @Override
  public FilterReply decide(
      Marker marker, Logger logger, Level level, String text, Object[] values, Throwable fault) {
    boolean isNoise =
        (level == Level.INFO || level == Level.WARN)
            && logger.getName().startsWith("org.apache.kafka.")
            && isThreadQuiet.getAsBoolean();
    return isNoise ? FilterReply.DENY : FilterReply.NEUTRAL;
  }
}
