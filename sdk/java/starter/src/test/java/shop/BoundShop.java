package shop;

import java.util.function.Consumer;
import org.apache.kafka.streams.kstream.KStream;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;

/**
 * An application on Spring Cloud Stream's Kafka Streams binder, with no code for Weir. It is run by
 * tests/conformance/test_java_frameworks.py.
 */
@EnableAutoConfiguration
public class BoundShop {
  /** Runs the application with the settings in the JVM's system properties. */
  public static void main(String[] arguments) {
    SpringApplication.run(BoundShop.class, arguments);
  }

  @Bean
  Consumer<KStream<String, byte[]>> count() {
    return Work::count;
  }
}
