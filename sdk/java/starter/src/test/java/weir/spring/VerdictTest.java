package weir.spring;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvFileSource;

class VerdictTest {
  @ParameterizedTest
  @CsvFileSource(files = "../../../tests/cases/http-status.csv", numLinesToSkip = 1)
  void isThatOfTheTable(Integer status, String origin, String auth, String verdict) {
    Verdict given = Verdict.of(status, origin.equals("external"), auth.equals("user"));
    assertThat(given.name()).isEqualToIgnoringCase(verdict);
  }
}
