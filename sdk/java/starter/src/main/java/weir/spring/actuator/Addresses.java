package weir.spring.actuator;

import java.net.InetAddress;
import java.net.URI;
import java.net.UnknownHostException;
import java.util.Optional;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.springframework.boot.actuate.endpoint.EndpointId;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ApplicationContext;
import org.springframework.core.env.Environment;
import org.springframework.util.ClassUtils;
import org.springframework.util.StringUtils;

/** The URLs at which Weir can probe this instance. Each is null if there is none. */
public record Addresses(String url, String healthUrl, String metricsUrl) {
  /** The wildcard addresses, which a server can bind to but Weir cannot call. */
  private static final Set<String> EVERY_ADDRESS = Set.of("0.0.0.0", "::", "[::]");

  /**
   * Derives the URLs from the running web servers.
   *
   * @param given the URL under which others reach the application, or null
   */
  public static Addresses of(ApplicationContext context, String given) {
    String endpoints = "org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints";
    boolean hasActuator = ClassUtils.isPresent(endpoints, Addresses.class.getClassLoader());
    return of(
        context.getEnvironment(), given, id -> hasActuator ? Exposed.path(context, id) : null);
  }

  static Addresses of(Environment env, String given, UnaryOperator<String> exposedPath) {
    String port = env.getProperty("local.server.port");
    String managementPort = env.getProperty("local.management.port");
    boolean tls = usesTls(env, "server.ssl").orElse(false);
    String url = given == null ? null : StringUtils.trimTrailingCharacter(given, '/');
    if (url == null && port != null) {
      String path =
          path(env, "server.servlet.context-path") + path(env, "spring.webflux.base-path");
      url = origin(tls, host(env, "server.address"), port).map(at -> at + path).orElse(null);
    }
    String actuator = null;
    if (managementPort != null && !managementPort.equals(port)) {
      boolean ownTls = usesTls(env, "management.server.ssl").orElse(tls);
      String host =
          given == null ? host(env, "management.server.address") : URI.create(given).getHost();
      String path = path(env, "management.server.base-path");
      actuator = origin(ownTls, host, managementPort).map(at -> at + path).orElse(null);
    } else if (managementPort != null && url != null) {
      actuator = url + path(env, "spring.mvc.servlet.path");
    }
    return new Addresses(
        url,
        under(actuator, exposedPath.apply("health")),
        under(actuator, exposedPath.apply("prometheus")));
  }

  private static String under(String base, String path) {
    return base == null || path == null ? null : base + path;
  }

  private static Optional<String> origin(boolean tls, String host, String port) {
    return Optional.ofNullable(host)
        .map(name -> name.contains(":") && !name.startsWith("[") ? "[" + name + "]" : name)
        .map(name -> (tls ? "https://" : "http://") + name + ":" + port);
  }

  private static String host(Environment env, String boundTo) {
    return Stream.of(boundTo, "POD_IP")
        .map(name -> env.getProperty(name, "").strip())
        .filter(address -> !address.isEmpty() && !EVERY_ADDRESS.contains(address))
        .findFirst()
        .orElseGet(Addresses::ownAddress);
  }

  private static String ownAddress() {
    try {
      return InetAddress.getLocalHost().getHostAddress();
    } catch (UnknownHostException e) {
      return null;
    }
  }

  private static String path(Environment env, String name) {
    String path =
        Binder.get(env).bind(name, String.class).orElse("").strip().replaceAll("^/+|/+$", "");
    return path.isEmpty() ? "" : "/" + path;
  }

  /**
   * Returns whether a server uses TLS, or nothing if no property under the prefix is set. Boot
   * turns TLS on as soon as any of them is set.
   */
  private static Optional<Boolean> usesTls(Environment env, String prefix) {
    Binder binder = Binder.get(env);
    if (!binder.bind(prefix, Bindable.mapOf(String.class, Object.class)).isBound()) {
      return Optional.empty();
    }
    return Optional.of(binder.bind(prefix + ".enabled", Boolean.class).orElse(true));
  }

  /** This is a separate class, so that it is loaded only if the actuator is present. */
  private static final class Exposed {
    static String path(ApplicationContext context, String id) {
      PathMappedEndpoints paths = context.getBeanProvider(PathMappedEndpoints.class).getIfUnique();
      return paths == null ? null : paths.getPath(EndpointId.of(id));
    }
  }
}
