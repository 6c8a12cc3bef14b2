# Opens Kafka to other machines, on port 9094, for the user `producer`. See docs/deploy.md.
services:
  kafka:
    ports: ["9094:9094"]
    environment:
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093,REMOTE://:9094
      KAFKA_ADVERTISED_LISTENERS: "HOST://127.0.0.1:${KAFKA_PORT:-9092},CONTAINERS://kafka:19092,\
        REMOTE://${REMOTE_HOST:?set it in .env to the name by which other machines reach this one}:9094"
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT,REMOTE:SASL_PLAINTEXT
      # SCRAM, so that the password never crosses the network. Three underscores stand for a hyphen.
      KAFKA_LISTENER_NAME_REMOTE_SASL_ENABLED_MECHANISMS: SCRAM-SHA-512
      KAFKA_LISTENER_NAME_REMOTE_SCRAM___SHA___512_SASL_JAAS_CONFIG: org.apache.kafka.common.security.scram.ScramLoginModule required;

  # Runs once at each start. Until it has, nobody can log in.
  kafka-user:
    image: apache/kafka:4.3.1
    command:
      - /opt/kafka/bin/kafka-configs.sh
      - --bootstrap-server=kafka:19092
      - --alter
      - --entity-type=users
      - --entity-name=producer
      - --add-config=SCRAM-SHA-512=[password=${REMOTE_PASSWORD:?set it in .env to a long run of letters and digits}]
    depends_on:
      kafka: {condition: service_healthy}

  devices:
    depends_on:
      kafka-user: {condition: service_completed_successfully}
