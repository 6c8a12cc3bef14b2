"""What `inspect` reads and shows."""
