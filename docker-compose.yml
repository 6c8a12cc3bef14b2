# `docker compose up`, then open the console's link that `serve` prints, and Grafana at http://127.0.0.1:3000.
# Settings go in a file named .env. See docs/deploy.md.

x-service: &service
  restart: unless-stopped
  logging: {driver: local} # It rotates, and the default does not.

x-environment: &environment
  COLLSTREAM_BROKERS: kafka:19092
  COLLSTREAM_DATA_DIR: /var/lib/collstream
  COLLSTREAM_HTTP_HOST: 0.0.0.0
  COLLSTREAM_HTTP_PORT: 9464

# With no image name, Compose never looks for one in a registry. The services share the build's layers.
x-collstream: &collstream
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *collstream
  env_file: [{path: .env, required: false}]
  environment: *environment
  volumes: ["state:/var/lib/collstream"] # Each replica locks a folder of its own in it.
  stop_grace_period: 60s
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client, sys;
        worker = http.client.HTTPConnection('127.0.0.1', 9464);
        worker.request('GET', '/healthz');
        sys.exit(worker.getresponse().status != 200)
    interval: 10s
    timeout: 10s
    start_period: 5m

# In a container it must listen on every address, so it needs a token. Without one in .env it makes its own.
x-serve: &serve
  <<: *collstream
  env_file: [{path: .env, required: false}]
  environment: *environment
  volumes: ["tokens:/var/lib/collstream"]
  stop_grace_period: 20s
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    <<: *service
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 60s
    # Given any of these, the image drops its whole default configuration.
    environment:
      CLUSTER_ID: Y29sbHN0cmVhbS1rYWZrYQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 4
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 30s
      start_period: 5m

  devices:
    <<: *worker
    command: [worker, devices]

  iusds:
    <<: *worker
    command: [worker, iusds]

  trainer:
    <<: *worker
    command: [worker, trainer]

  # It has the same port inside and out, so that the link that it prints works.
  serve:
    <<: *serve
    command: [serve, --host=0.0.0.0, "--port=${CONSOLE_PORT:-8080}", --generate-token=/var/lib/collstream/token]
    ports: ["127.0.0.1:${CONSOLE_PORT:-8080}:${CONSOLE_PORT:-8080}"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', ${CONSOLE_PORT:-8080}))"]
      interval: 10s
      start_period: 1m

  # One a day, and a week's are kept. It is healthy while the newest is under 26 hours old.
  snapshot:
    <<: *worker
    command: [snapshot, schedule, /var/lib/collstream]
    volumes: ["snapshots:/var/lib/collstream"]
    healthcheck:
      test: [CMD-SHELL, "find /var/lib/collstream -name '*.snapshot' -mmin -1560 | grep -q ."]
      interval: 1m
      start_period: 10m

  # A copy that reads the same topics, with the settings in trial.env over those in .env. See docs/operating.md.
  trial:
    <<: *worker
    profiles: [trial]
    command: [worker]
    env_file: [{path: .env, required: false}, {path: trial.env, required: false}]
    environment:
      <<: *environment
      COLLSTREAM_NAME: ${COLLSTREAM_NAME:-collstream}-trial
      COLLSTREAM_COPY_OF: ${COLLSTREAM_NAME:-collstream}
    volumes: ["snapshots:/var/lib/snapshots:ro", "state:/var/lib/collstream"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.14.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 2m

  grafana:
    <<: *service
    image: grafana/grafana:12.4.15
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - grafana:/var/lib/grafana
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/collstream.json
      # No account exists, and no password is accepted.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 2m

  # The demo is a deployment of its own, and takes nothing from .env, so it never touches your topics.
  demo-worker:
    <<: *worker
    profiles: [demo]
    command: [worker]
    env_file: []
    environment:
      <<: *environment
      COLLSTREAM_NAME: collstream-demo
      COLLSTREAM_WAIT_SECONDS: 120
      COLLSTREAM_EARLY_LABEL_SECONDS: 30
      COLLSTREAM_CHECKPOINT_SECONDS: 1
      COLLSTREAM_ALARM_ON: fault

  demo-serve:
    <<: *serve
    profiles: [demo]
    command: [serve, --host=0.0.0.0, "--port=${DEMO_CONSOLE_PORT:-8081}", --generate-token=/var/lib/collstream/demo-token]
    ports: ["127.0.0.1:${DEMO_CONSOLE_PORT:-8081}:${DEMO_CONSOLE_PORT:-8081}"]
    env_file: []
    environment:
      <<: *environment
      COLLSTREAM_NAME: collstream-demo

  demo:
    <<: *collstream
    profiles: [demo]
    command: [demo, --feed-only]
    environment: *environment
    depends_on:
      demo-worker: {condition: service_healthy}

volumes:
  kafka:
  state:
  snapshots:
  tokens:
  prometheus:
  grafana:
