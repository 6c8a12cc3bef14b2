"""The models of the pool, about one method to a file."""
