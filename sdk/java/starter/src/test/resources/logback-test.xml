<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level [%thread] %logger{0}: %msg%n</pattern>
    </encoder>
  </appender>
  <root level="${WEIR_TEST_LOG:-OFF}">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
