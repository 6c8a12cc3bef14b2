# Points the workers at a Kafka cluster that you already have. See docs/deploy.md.
services:
  kafka:
    profiles: [demo]

  devices:
    depends_on: !reset {}
    environment: &brokers
      COLLSTREAM_BROKERS: ${COLLSTREAM_BROKERS:?set it in .env to your cluster's host:port}
    volumes: &secrets ["./secrets:/run/secrets:ro,z"]

  iusds:
    depends_on: !reset {}
    environment: *brokers
    volumes: *secrets

  trainer:
    depends_on: !reset {}
    environment: *brokers
    volumes: *secrets

  serve:
    depends_on: !reset {}
    environment: *brokers
    volumes: *secrets

  snapshot:
    depends_on: !reset {}
    environment: *brokers
    volumes: *secrets

  trial:
    depends_on: !reset {}
    environment: *brokers
    volumes: *secrets
