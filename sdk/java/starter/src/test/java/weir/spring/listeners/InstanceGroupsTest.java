package weir.spring.listeners;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.StandardEnvironment;

/**
 * Tests which consumer groups count as one instance's own, by their ids and where they are from.
 */
class InstanceGroupsTest {
  private static final String CONFIGURED = "0b0e7c1c-5d0f-4a53-9f0e-3d6a2f1b7c11";
  private static final String OTHER = "7f3c9a52-1111-4a53-9f0e-3d6a2f1b7c22";

  @ParameterizedTest
  @CsvSource({
    "cache-17, cache-${random.int}, true",
    "cache-17, ${app.group}, true",
    "cache-17, ${unset:cache-${random.int}}, true",
    "cache-laptop, cache-${HOSTNAME}, true",
    "laptop, #{T(java.net.InetAddress).getLocalHost().getHostName()}, true",
    "cache-shop-7d9f-x2, cache-shop-7d9f-x2, true",
    "cache-" + OTHER + ", #{@ids.next()}, true",
    "cache-" + OTHER + ", cache-" + OTHER + ", false",
    "cache-" + CONFIGURED + ", #{@ids.ofTenant()}, false",
    "cache-shop-7d9f-x21, cache-shop-7d9f-x21, false",
    "orders, ${app.shared:${random.uuid}}, false",
    "random-orders, random-orders, false",
    "orders, #{@ids.shared()}, false"
  })
  void goesByWhereTheIdComesFrom(String group, String source, boolean isOwn) {
    var environment = new StandardEnvironment();
    Map<String, Object> properties =
        Map.of(
            "HOSTNAME", "shop-7d9f-x2",
            "app.group", "cache-${random.int}",
            "app.shared", "orders",
            "app.tenant", CONFIGURED);
    environment.getPropertySources().addFirst(new MapPropertySource("test", properties));
    assertThat(new InstanceGroups(environment).isOwn(group, List.of(source))).isEqualTo(isOwn);
  }
}
