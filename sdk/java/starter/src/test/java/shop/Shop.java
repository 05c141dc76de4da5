package shop;

import java.util.List;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.EnableKafkaStreams;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;

/**
 * An ordinary Spring application with four kinds of consumer, and no code for Weir. It is run by
 * tests/conformance/test_java_frameworks.py.
 */
@EnableAutoConfiguration
@EnableKafkaStreams
public class Shop {
  /** Runs the application with the settings in the JVM's system properties. */
  public static void main(String[] arguments) {
    SpringApplication.run(Shop.class, arguments);
  }

  @KafkaListener(id = "batch", groupId = "${shop}.batch", topics = "${shop}.batch", batch = "true")
  void batch(List<ConsumerRecord<?, ?>> records) {
    records.forEach(record -> Work.on("batch", record.value()));
  }

  /** Fails at the first attempt of some records. */
  @RetryableTopic
  @KafkaListener(id = "retried", groupId = "${shop}.retried", topics = "${shop}.retried")
  void retried(ConsumerRecord<?, ?> record) {
    if (record.topic().endsWith(".retried") && Work.text(record.value()).matches(".*[0e]-0")) {
      Work.on("failed", record.value());
      throw new IllegalStateException("the first attempt fails");
    }
    Work.on("retried", record.value());
  }

  @Bean
  KStream<String, byte[]> topology(StreamsBuilder builder, @Value("${shop}") String shop) {
    return Work.count(builder.stream(shop + ".streams", Work.consumed()));
  }

  @Bean
  Consumer<String> binding() {
    return value -> Work.on("binding", value);
  }
}
