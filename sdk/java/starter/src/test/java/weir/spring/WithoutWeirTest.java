package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static weir.spring.TestApplication.eventually;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.AppenderBase;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.HashSet;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.slf4j.LoggerFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;

/** Tests what the starter logs where Weir is not installed, or no broker runs. */
class WithoutWeirTest {
  private static final Logger ROOT = (Logger) LoggerFactory.getLogger(Logger.ROOT_LOGGER_NAME);

  @RegisterExtension final TestApplication testApp = new TestApplication();

  /** An application that keeps the lines of the starter, its threads and its Kafka clients. */
  static class App extends AppenderBase<ILoggingEvent> {
    final Queue<String> lines = new ConcurrentLinkedQueue<>();
    final Queue<String> taken = new ConcurrentLinkedQueue<>();

    /** The threads of earlier tests may still be closing their Kafka clients. */
    private final Set<Thread> earlier = new HashSet<>(Thread.getAllStackTraces().keySet());

    App() {
      earlier.remove(Thread.currentThread());
      setName("lines");
      start();
      ROOT.detachAppender("stderr");
      ROOT.addAppender(this);
      ROOT.setLevel(Level.INFO);
    }

    @Override
    protected void append(ILoggingEvent event) {
      String line = event.getFormattedMessage();
      if (earlier.contains(Thread.currentThread())) {
        return;
      }
      if (event.getLoggerName().startsWith("weir.")
          || event.getThreadName().contains("weir-")
          || line.contains("weir-")
          || line.contains(".outcomes")) {
        lines.add(line);
      }
    }

    @KafkaListener(id = "work", idIsGroup = false, topics = "${test}.work")
    void take(String value) {
      taken.add(value);
    }

    @Bean
    OutcomeHandler outcomes() {
      return outcome -> {};
    }
  }

  @AfterEach
  void stopLogging() {
    ROOT.detachAppender("lines");
    ROOT.setLevel(Level.OFF);
  }

  @Test
  void runsAndLogsOneLineWithoutWeirsTopics() throws Exception {
    testApp.createTopics("work").feed("work", 1);
    var context = testApp.start(App.class, "test-weir-prefix=" + testApp.name + ".absent");
    App app = context.getBean(App.class);
    eventually(() -> app.taken.size() == 1);
    assertThat(app.lines).singleElement().asString().contains("Weir is not installed");
  }

  @Test
  void logsOneLineWithoutBroker() throws Exception {
    String address;
    try (var closed = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      address = "127.0.0.1:" + closed.getLocalPort();
    }
    var context =
        testApp.start(
            App.class, "test-weir-brokers=" + address, "spring.kafka.bootstrap-servers=" + address);
    App app = context.getBean(App.class);
    eventually(() -> testApp.acceptsTraffic() && !app.lines.isEmpty());
    assertThat(app.lines).singleElement().asString().contains("refused by " + address);
  }
}
