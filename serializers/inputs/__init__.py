"""From a message as its producer wrote it to records and labels: schemas, the user's transform, and lists."""
