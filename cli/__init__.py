"""The `collstream` command."""
