<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: dev/stack unpacks this distribution of Apicurio Registry. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>weir.dev</groupId>
  <artifactId>registry</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <artifact>io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all</artifact>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
