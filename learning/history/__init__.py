"""Each device's summary of its own past, and the features that a record gains from it."""
