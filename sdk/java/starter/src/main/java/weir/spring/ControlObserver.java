package weir.spring;

import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.WeirProperties.Obey;
import weir.spring.wire.Causes;
import weir.spring.wire.Control;
import weir.spring.wire.ControlFollower;
import weir.spring.wire.Deadline;
import weir.spring.wire.Signal;

/**
 * Decides whether the listeners may consume. They may once Weir's control topic, which says whether
 * the service is paused, has been read to its end, or while a broker says that the topic does not
 * exist. No timeout lets them start, since the unread part of the topic may hold a pause.
 */
final class ControlObserver implements ControlFollower.Observer {
  private static final Logger log = LoggerFactory.getLogger(ControlObserver.class);

  private final Core components;
  private final String topic;
  private final Signal firstAnswer = new Signal();

  /** Whether the topic has been read to its end at least once. */
  private boolean hasState;

  /** When the current read counts as slow. It is null until a broker has answered. */
  private Deadline readDeadline;

  /** The last warning, without the numbers that differ from one attempt to the next. */
  private String lastWarning;

  ControlObserver(Core components) {
    this.components = components;
    topic = components.instanceContext.topic("control");
  }

  /** Waits until the first attempt to read the topic has succeeded or failed. */
  void awaitFirstAnswer(Duration atMost) throws InterruptedException {
    firstAnswer.await(atMost);
  }

  @Override
  public void onState(Control control) {
    components.instanceContext.quiet().end();
    hasState = true;
    readDeadline = null;
    // The reconciler applies the state to the listeners. While it has none, it is waiting, and no
    // listener consumes.
    components.reconciler.obey(control);
    clearProblem();
    firstAnswer.raise();
  }

  @Override
  public void onMissing() {
    readDeadline = null;
    components.kafkaIsDown = false;
    // With OR_HOLD, the service is set not to run without Weir.
    if (hasState || components.settings.obey() == Obey.OR_HOLD) {
      reportProblem("the topic does not exist");
    } else {
      if (components.reconciler.isWaiting()) {
        log.warn("{} does not exist, so Weir is not installed: running without it", topic);
        components.reconciler.runWithoutWeir();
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
      // While this is set, listeners that wait for the state do not fail the readiness probe.
      components.kafkaIsDown = components.queuesShareBrokersWithWeir();
    }
    String cause = Causes.root(fault).toString();
    reportProblem(brokerAnswered ? cause : "no broker answers: " + cause);
    firstAnswer.raise();
  }

  /**
   * Returns whether the read is overdue. An instance that started before Weir was installed keeps
   * consuming until the read is overdue, so that installing Weir restarts no consumer.
   */
  private boolean checkTimeout() {
    components.instanceContext.quiet().end();
    components.kafkaIsDown = false;
    if (readDeadline == null) {
      readDeadline = Deadline.in(components.settings.controlTimeout());
    }
    boolean overdue = readDeadline.hasPassed();
    if (overdue && !hasState && !components.reconciler.isWaiting()) {
      components.reconciler.stopUntilStateIsKnown();
    }
    return overdue;
  }

  private void reportProblem(String cause) {
    String effect =
        components.reconciler.isWaiting()
            ? "no listener consumes"
            : "this instance goes by its last state and sees no new command";
    String problem = "cannot read %s, so %s: %s".formatted(topic, effect, cause);
    String kind = problem.replaceAll("\\d+", "");
    if (!kind.equals(lastWarning)) {
      lastWarning = kind;
      log.warn("The starter {}", problem);
      components.problems.set(Problems.Source.CONTROL, problem);
    }
  }

  private void clearProblem() {
    lastWarning = null;
    components.problems.set(Problems.Source.CONTROL, null);
  }
}
