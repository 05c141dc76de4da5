package weir.driver;

import static weir.driver.Driver.event;
import static weir.driver.Driver.print;

import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.kafka.annotation.KafkaListener;
import weir.spring.Failure;
import weir.spring.OutcomeHandler;
import weir.spring.RetryHandler;
import weir.spring.wire.Json;

/** The application of the mode {@code service}. */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableAutoConfiguration
@Import(Commands.class)
class Service {
  @KafkaListener(id = "work", idIsGroup = false, topics = "${DRIVER_TOPIC}")
  void work(byte[] value) throws InterruptedException {
    Json job = Json.parse(value);
    print(event("begin").put("id", job.text("id")));
    Thread.sleep(job.count("sleepMs"));
    print(event("end").put("id", job.text("id")));
  }

  @Bean
  Db db() {
    return new Db();
  }

  @Bean
  RetryHandler retries() {
    return retry -> {
      print(event("retry").put("id", retry.id()).put("attempt", retry.attempt()));
      if (retry.id().startsWith("flaky") && retry.attempt() == 1) {
        throw Failure.status(503, "it failed again");
      }
    };
  }

  @Bean
  OutcomeHandler outcomes() {
    return outcome ->
        print(
            event("outcome")
                .put("id", outcome.id())
                .put("outcome", outcome.outcome())
                .put("correlationId", outcome.correlationId()));
  }
}
