"""A classifier for every Kafka key, each borrowing from the others."""
