"""The join of records and their labels."""
