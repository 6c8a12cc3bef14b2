"""The HTTP API and the console. It reaches workers only through Kafka, and keeps nothing that Kafka does not have."""
