package weir.spring.wire;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests how the instance {@code a} reads its pauses and consumer counts from a control record, in
 * which Weir sets them. A "share" is one instance's number of consumers, and {@code unlisted} is
 * the share of any instance that {@code instances} does not name.
 */
class ControlTest {
  private static Control parse(String text) {
    return Control.parse(text.replace('\'', '"').getBytes(UTF_8), "a");
  }

  @Test
  void givesThisInstancesShareWithinTheLimit() {
    Control control =
        parse(
            "{'generation':8,'paused':false,'queues':{'x':{'paused':true,'instances':{'a':0}},"
                + "'y':{'instances':{'b':2}},'z':{'instances':{'a':4000000000}}}}\r\n");
    assertThat(control.pauses("x")).isTrue();
    assertThat(control.pauses("y")).isFalse();
    assertThat(control.share("x")).isZero();
    assertThat(control.share("y")).isNull();
    // An instance runs at most 1,000 consumers of a queue.
    assertThat(control.share("z")).isEqualTo(1_000);
  }

  @Test
  void givesUnlistedInstancesTheShareThatTheRecordNames() {
    Control control =
        parse(
            "{'generation':8,'paused':false,'queues':{"
                + "'listed':{'consumers':3,'unlisted':3,'instances':{'a':0,'b':3}},"
                + "'new':{'consumers':3,'unlisted':2},'stopped':{'consumers':0},"
                + "'older':{'consumers':3}}}");
    assertThat(control.share("listed")).isZero();
    assertThat(control.share("new")).isEqualTo(2);
    assertThat(control.share("stopped")).isZero();
    // An older Weir wrote no "unlisted". With a null share, the instance runs its configured count.
    assertThat(control.share("older")).isNull();
  }

  @Test
  void pausesUnlistedQueuesWithTheService() {
    assertThat(parse("{'generation':1,'paused':true,'queues':null}").pauses("any")).isTrue();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "{'generation':1}",
        "{'generation':1.5,'paused':false}",
        "{'generation':1e999999999,'paused':false}",
        "{'generation':1e9999999999,'paused':false}",
        "{'generation':1,'paused':false} and more",
        "{'generation':1,'paused':false,'queues':{'x':{'rate':0}}}",
        "{'generation':1,'paused':false,'queues':{'x':{'rate':1,'partitionRates':{'t':['1']}}}}",
        "{'generation':1,'paused':false,'queues':{'x':{'unlisted':'none'}}}",
        "{'generation':1,'paused':false,'queues':{'x':{'instances':{'a':-1}}}}"
      })
  void refusesGarbledRecords(String text) {
    assertThatIllegalArgumentException().isThrownBy(() -> parse(text));
  }
}
