package shop;

import org.apache.kafka.clients.admin.NewTopic;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.TopicBuilder;

/** An ordinary service, which takes 50 ms over each order. */
@SpringBootApplication
public class Orders {
  private static final Logger log = LoggerFactory.getLogger(Orders.class);

  /** Runs until it is told to stop. */
  public static void main(String[] args) {
    SpringApplication.run(Orders.class, args);
  }

  @Bean
  NewTopic newOrders(@Value("${orders.topic}") String name) {
    return TopicBuilder.name(name).partitions(6).build();
  }

  @KafkaListener(id = "new-orders", idIsGroup = false, topics = "${orders.topic}")
  void take(String order) throws InterruptedException {
    Thread.sleep(50);
    log.info("Took order {}", order);
  }
}
