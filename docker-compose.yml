# docker compose up --build                       dashboard on :8080, Prometheus on :9090, Kafka on :9092
# docker compose --profile scale-out up --build   adds two workers that share PostgreSQL

x-detector: &detector
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  environment: &settings
    STREAM_ICLL_BOOTSTRAP: kafka:19092
    STREAM_ICLL_HTTP: 0.0.0.0:8080
    STREAM_ICLL_API_TOKEN: ${STREAM_ICLL_API_TOKEN:-}
    STREAM_ICLL_PARTITIONS: "4"
    STREAM_ICLL_AMOUNT: amount
    STREAM_ICLL_ENTITY: card,merchant
    STREAM_ICLL_SEGMENT: category,country,channel

services:
  kafka:
    image: apache/kafka:4.2.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-broker-api-versions.sh", "--bootstrap-server", "localhost:19092"]
      interval: 10s
      timeout: 15s
      retries: 12

  # Its health check is the image's: /readyz.
  detector:
    <<: *detector
    command: ["stream-icll", "serve", "--state-dir", "/state"]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["state:/state"]
    depends_on:
      kafka: { condition: service_healthy }

  producer:
    build: .
    init: true
    command: ["python", "producers/simulated_traffic.py", "--bootstrap", "kafka:19092"]
    healthcheck:
      test: ["CMD", "python", "-c", "import socket; socket.create_connection(('kafka', 19092), 5)"]
      interval: 30s
    depends_on:
      detector: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy:/etc/prometheus:ro"]
    healthcheck:
      test: ["CMD", "wget", "--quiet", "--spider", "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  postgres:
    profiles: [scale-out]
    image: postgres:17.6
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: icll
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-local-only}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "icll"]
      interval: 5s
      retries: 12

  # A group and output topics of their own, so that they can run beside the single detector.
  worker:
    <<: *detector
    profiles: [scale-out]
    command: ["stream-icll", "serve", "--group", "workers", "--scores-topic", "worker-scores"]
    deploy: { replicas: 2 }
    ports: ["127.0.0.1::8080"]
    environment:
      <<: *settings
      STREAM_ICLL_STATE_URL: postgresql://icll:${POSTGRES_PASSWORD:-local-only}@postgres/icll
      STREAM_ICLL_HASH_KEY: ${STREAM_ICLL_HASH_KEY:-local-only}
      STREAM_ICLL_DRIFT_TOPIC: worker-drift
      STREAM_ICLL_DEAD_LETTERS_TOPIC: worker-dead-letters
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }

volumes:
  kafka:
  state:
  postgres:
