# Weir with Kafka, Redis, a schema registry, Prometheus and Grafana, for development: nothing here asks
# for a password, so every port is published on loopback only. See docs/reference/dev-stack.md.
name: weir

x-health: &health
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Containers use kafka:19092; programs on the host use 127.0.0.1:9092.
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 500
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s

  redis:
    image: redis:7.4-alpine
    ports:
      - 127.0.0.1:6379:6379
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  schema-registry:
    image: confluentinc/cp-schema-registry:8.0.0
    ports:
      - 127.0.0.1:8085:8085
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8085
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *health
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8085 && printf 'GET /subjects HTTP/1.0\r\n\r\n' >&3 && read -r _ code _ <&3 && [ "$$code" = 200 ]

  weir:
    build: {context: ., target: weir}
    ports:
      - 127.0.0.1:8470:8470
    environment:
      WEIR_BROKERS: kafka:19092
      WEIR_REDIS_URL: redis://redis:6379
      WEIR_SCHEMA_REGISTRY_URL: http://schema-registry:8085
      # No token is needed, because the port is published on loopback only. Prometheus calls the
      # host `weir`.
      WEIR_ALLOW_UNAUTHENTICATED: "true"
      WEIR_ALLOW_HOSTS: weir
      WEIR_CONFIG: /etc/weir/${WEIR_COMPOSE_CONFIG:-demo.toml}
    volumes:
      - ./config:/etc/weir:ro
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
      schema-registry: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:8470/readyz"]

  demo:
    profiles: [demo]
    build: {context: ., target: demo}
    # config/demo.toml probes the fleet's fake downstream on 127.0.0.1, so the two share a network.
    network_mode: service:weir
    init: true
    environment:
      WEIR_BROKERS: kafka:19092
      WEIR_URL: http://127.0.0.1:8470
      DEMO_LISTEN: 127.0.0.1:9000
    depends_on:
      weir: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    ports:
      - 127.0.0.1:3000:3000
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
