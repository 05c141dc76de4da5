package weir.spring.wire;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class LimitsTest {
  @Test
  void countsBytesAndCutsBetweenCharacters() {
    assertThat(Limits.isName("€".repeat(85))).isTrue();
    assertThat(Limits.isName("€".repeat(85) + "a")).isFalse();
    assertThat(Limits.cut("abcdef", 5)).isEqualTo("abcde");
    assertThat(Limits.cut("abcd😀", 5)).isEqualTo("abcd");
    assertThat(Limits.cut("a😀😀", 5)).isEqualTo("a😀");
  }
}
