# The shop, a relay and a gateway on one machine, for a trial: no TLS, no ACLs and one copy of the data.
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)  # keep it: the database remembers the first
#   export TOOLRAIL_SEALING_KEY=$(toolrail sealing new-key)  # likewise
#   docker compose -f infra/deploy/compose.yml up
name: toolrail

x-toolrail: &toolrail
  build:
    context: ../..
    dockerfile: infra/deploy/Dockerfile
  environment: &settings
    TOOLRAIL_KAFKA: kafka:9092
    TOOLRAIL_POSTGRES: postgresql://toolrail:${POSTGRES_PASSWORD:?set it}@postgres:5432/toolrail
    TOOLRAIL_SEALING_KEY: ${TOOLRAIL_SEALING_KEY:?set it}
    TOOLRAIL_CREATE: "false"
  read_only: true
  cap_drop: [ALL]

x-serving: &serving
  <<: *toolrail
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    provision: {condition: service_completed_successfully}
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/readyz")
    interval: 10s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --list
      interval: 10s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: toolrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username toolrail
      interval: 2s
      start_period: 60s

  provision:
    <<: *toolrail
    command: [provision, "toolrail.tools.shop:shop"]
    depends_on:
      kafka: {condition: service_healthy}

  migrate:
    <<: *toolrail
    command: [migrate]
    environment:
      <<: *settings
      TOOLRAIL_DATABASE: &own postgresql://toolrail:${POSTGRES_PASSWORD}@postgres:5432/toolrail
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *serving
    command: [worker, "toolrail.tools.shop:shop"]
    environment:
      <<: *settings
      TOOLRAIL_METRICS_HOST: 0.0.0.0
      TOOLRAIL_METRICS_PORT: 8000
    deploy:
      replicas: 2

  relay:
    <<: *serving
    command: [relay, --metrics-port, "8000"]
    environment:
      <<: *settings
      TOOLRAIL_DATABASE: *own

  gateway:
    <<: *serving
    command: [serve, --host, 0.0.0.0, --port, "8000", --metrics-port, "9100"]
    environment:
      <<: *settings
      TOOLRAIL_METRICS_HOST: 0.0.0.0
    ports: ["127.0.0.1:8000:8000"]

volumes:
  kafka:
  postgres:
