"""The stages wired together in one process, with no broker."""
