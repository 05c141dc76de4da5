package weir.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.kafka.common.Uuid;

/** A broker of one test's own. It creates any topic that a client names, and enforces ACLs. */
final class PrivateBroker implements AutoCloseable {
  private static final Path DEV = Path.of("../../../dev").toAbsolutePath();

  final String address = "127.0.0.1:" + freePort();
  private final String classPath;
  private final Path log;
  private final Process process;

  PrivateBroker(Path home) throws Exception {
    Process stack = new ProcessBuilder(DEV + "/stack", "classpath").start();
    classPath = new String(stack.getInputStream().readAllBytes(), UTF_8).strip();
    log = home.resolve("log");
    String own =
        """
        auto.create.topics.enable=true
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        allow.everyone.if.no.acl.found=true
        listeners=PLAINTEXT://%1$s,CONTROLLER://%2$s
        advertised.listeners=PLAINTEXT://%1$s,CONTROLLER://%2$s
        controller.quorum.voters=1@%2$s
        log.dirs=%3$s/data
        """
            .formatted(address, "127.0.0.1:" + freePort(), home);
    String common = Files.readString(DEV.resolve("kafka/server.properties"));
    String file = Files.writeString(home.resolve("server.properties"), common + own).toString();
    Process format =
        java(
            "kafka.tools.StorageTool",
            "format",
            "--config",
            file,
            "--cluster-id=" + Uuid.randomUuid());
    assertThat(format.waitFor()).as(() -> "the exit code of the format; see " + log).isZero();
    process = java("kafka.Kafka", file);
    Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    TestApplication.eventually(
        () -> !process.isAlive() || Files.readString(log).contains("Kafka Server started"));
    assertThat(process.isAlive()).as(Files.readString(log)).isTrue();
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }

  private Process java(String... arguments) throws IOException {
    List<String> command =
        new ArrayList<>(
            List.of(
                "java",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-Xmx512m",
                "-Djava.net.preferIPv4Stack=true",
                "-Dlog4j2.configurationFile=" + DEV.resolve("kafka/log4j2.properties"),
                "-cp",
                classPath));
    command.addAll(List.of(arguments));
    return new ProcessBuilder(command)
        .redirectErrorStream(true)
        .redirectOutput(log.toFile())
        .start();
  }

  /** Returns a free port below the ephemeral range, where no outgoing connection can take it. */
  private static int freePort() throws IOException {
    InetAddress loopback = InetAddress.getByName("127.0.0.1");
    while (true) {
      int port = ThreadLocalRandom.current().nextInt(20_000, 32_000);
      try (var socket = new ServerSocket(port, 1, loopback)) {
        return socket.getLocalPort();
      } catch (BindException taken) {
        // The loop tries another port.
      }
    }
  }
}
