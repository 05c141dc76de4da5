package weir.peer;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.kstream.Consumed;

/** Reads the benchmark's input events, and writes their aggregates per time window, as JSON. */
final class Json {
  private static final JsonMapper MAPPER =
      JsonMapper.builder()
          .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .defaultPropertyInclusion(JsonInclude.Value.ALL_NON_NULL)
          .build();
  private static final ObjectReader EVENTS = MAPPER.readerFor(Event.class);

  static Consumed<byte[], Event> events() {
    Serde<Event> values = Serdes.serdeFrom((topic, event) -> write(event), Json::read);
    return Consumed.with(Serdes.ByteArray(), values).withTimestampExtractor(Event::time);
  }

  private static Event read(String topic, byte[] value) {
    try {
      return EVENTS.readValue(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  static byte[] write(Object value) {
    try {
      return MAPPER.writeValueAsBytes(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
