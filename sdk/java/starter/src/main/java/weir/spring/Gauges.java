package weir.spring;

import java.util.Map;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import weir.spring.wire.Limits;

/** The named numbers that the application sets. Heartbeats carry them, for Weir's rules to read. */
final class Gauges {
  private static final Logger log = LoggerFactory.getLogger(Gauges.class);

  private final Map<String, Double> values = new TreeMap<>();
  private long refused;

  synchronized void set(String name, double value) {
    if (!Limits.isName(name)) {
      refuse("its name is empty, too long, or holds a control character");
    } else if (!Double.isFinite(value)) {
      values.remove(name.strip());
    } else if (values.size() < Limits.ITEMS || values.containsKey(name.strip())) {
      values.put(name.strip(), value);
    } else {
      refuse("there are " + Limits.ITEMS + " gauges beside " + name);
    }
  }

  synchronized Map<String, Double> all() {
    return new TreeMap<>(values);
  }

  /** Counts a dropped value, and logs the 1st, 2nd, 4th, 8th and so on. */
  private void refuse(String cause) {
    if (Long.bitCount(++refused) == 1) {
      log.warn("{} values of gauges dropped so far, the last because {}", refused, cause);
    }
  }
}
