<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level [%thread] %logger{0}: %msg%n</pattern>
    </encoder>
  </appender>
  <logger name="weir" level="INFO"/>
  <logger name="org.apache.kafka" level="ERROR"/>
  <root level="WARN">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
