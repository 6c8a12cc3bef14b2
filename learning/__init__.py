"""Features, models, Coll-Stream and IUSDS. Nothing here does I/O or reads a clock."""
