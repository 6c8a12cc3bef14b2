"""The stages as plain objects: messages in, messages and changed rows out."""
