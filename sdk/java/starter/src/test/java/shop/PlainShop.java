package shop;

import java.util.Properties;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import weir.streams.WeirStreams;

/** A Kafka Streams application that tests run without Spring on its class path. */
public final class PlainShop {
  private PlainShop() {}

  /** Runs the application with the settings in the JVM's system properties. */
  public static void main(String[] arguments) {
    Runtime.getRuntime().addShutdownHook(new Thread(start(System.getProperties())::close));
  }

  /** Starts to count the topic that has the name of the {@code application.id}. */
  public static KafkaStreams start(Properties properties) {
    StreamsBuilder builder = new StreamsBuilder();
    Work.count(builder.stream(properties.getProperty("application.id"), Work.consumed()));
    KafkaStreams streams = new WeirStreams(builder.build(), properties);
    streams.start();
    return streams;
  }
}
