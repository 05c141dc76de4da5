package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;

/** What the test applications do with a record. They print each piece of work as a line of JSON. */
final class Work {
  private Work() {}

  /** Takes 5 ms, so that a pause comes while work is in progress. */
  static void on(String event, Object id) {
    LockSupport.parkNanos(5_000_000);
    print(event, text(id));
  }

  /** Listeners get bytes or text, since only some versions of the binder change Boot's default. */
  static String text(Object value) {
    return value instanceof byte[] bytes ? new String(bytes, UTF_8) : value.toString();
  }

  static Consumed<String, byte[]> consumed() {
    return Consumed.with(Serdes.String(), Serdes.ByteArray());
  }

  /** Counts by key. The counts wait in a cache, and go downstream when Kafka Streams commits. */
  static KStream<String, byte[]> count(KStream<String, byte[]> records) {
    records
        .peek((key, value) -> on("streams", value))
        .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
        .count()
        .toStream()
        .foreach((key, count) -> print("counted", key + "=" + count));
    return records;
  }

  private static void print(String event, String id) {
    String line = "{\"event\":\"%s\",\"id\":\"%s\",\"at\":%d}";
    System.out.println(line.formatted(event, id, System.currentTimeMillis()));
  }
}
