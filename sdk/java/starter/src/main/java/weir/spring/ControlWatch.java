package weir.spring;

import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.core.NestedExceptionUtils;
import weir.spring.WeirProperties.Obey;
import weir.spring.wire.Control;
import weir.spring.wire.ControlFollower;
import weir.spring.wire.Deadline;
import weir.spring.wire.Signal;

/**
 * Decides whether the listeners may consume. They may once the control topic has been read to its
 * end, or while a broker says that it does not exist. No timeout lets them start, since the unread
 * part of the topic may hold a pause.
 */
final class ControlWatch implements ControlFollower.Observer {
  private static final Logger log = LoggerFactory.getLogger(ControlWatch.class);

  private final Parts parts;
  private final String topic;
  private final Signal firstAnswer = new Signal();
  private boolean hasState;

  /** When the current read counts as slow. It is null until a broker has answered. */
  private Deadline readBy;

  /** The last warning, without the numbers that differ from one attempt to the next. */
  private String warned;

  ControlWatch(Parts parts) {
    this.parts = parts;
    topic = parts.link.topic("control");
  }

  /** Waits until the first attempt to read the topic has succeeded or failed. */
  void awaitFirstAnswer(Duration atMost) throws InterruptedException {
    firstAnswer.await(atMost);
  }

  @Override
  public void onState(Control control) {
    hasState = true;
    readBy = null;
    parts.board.obey(control);
    clearProblem();
    firstAnswer.raise();
  }

  @Override
  public void onMissing() {
    readBy = null;
    parts.kafkaIsDown = false;
    if (hasState || parts.settings.obey() == Obey.OR_HOLD) {
      reportProblem("the topic does not exist");
    } else {
      if (parts.board.isWaiting()) {
        log.warn("{} does not exist, so Weir is not installed: running without it", topic);
        parts.board.obey(Control.NONE);
      }
      clearProblem();
    }
    firstAnswer.raise();
  }

  @Override
  public void onReading() {
    if (checkTimeout()) {
      reportProblem(
          "it has not been read to its end within weir.control-timeout; the broker is slow, or a"
              + " transaction on the topic is open");
    }
  }

  @Override
  public void onFailure(RuntimeException fault, boolean brokerAnswered) {
    if (brokerAnswered) {
      checkTimeout();
    } else {
      parts.kafkaIsDown = parts.connections.listenersShareBrokersWithWeir();
    }
    String cause = NestedExceptionUtils.getMostSpecificCause(fault).toString();
    reportProblem(brokerAnswered ? cause : "no broker answers: " + cause);
    firstAnswer.raise();
  }

  /**
   * Says whether the read is overdue. An instance that started before Weir was installed goes on
   * consuming until then, so that installing Weir restarts no consumer.
   */
  private boolean checkTimeout() {
    parts.kafkaIsDown = false;
    if (readBy == null) {
      readBy = Deadline.in(parts.settings.controlTimeout());
    }
    boolean overdue = readBy.hasPassed();
    if (overdue && !hasState && !parts.board.isWaiting()) {
      parts.board.hold();
    }
    return overdue;
  }

  private void reportProblem(String cause) {
    String effect =
        parts.board.isWaiting()
            ? "no listener consumes"
            : "this instance goes by its last state and sees no new command";
    String problem = "cannot read %s, so %s: %s".formatted(topic, effect, cause);
    String kind = problem.replaceAll("\\d+", "");
    if (!kind.equals(warned)) {
      warned = kind;
      log.warn("The starter {}", problem);
      parts.problems.set(Problems.Source.CONTROL, problem);
    }
  }

  private void clearProblem() {
    warned = null;
    parts.problems.set(Problems.Source.CONTROL, null);
  }
}
