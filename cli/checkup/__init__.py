"""What `doctor` finds out from a sample of the topics."""
