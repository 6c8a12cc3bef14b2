"""Derived features, in the form in which tests compare them."""


def each_record(derived):
    """The inverse of `DerivedBatch.of`."""
    bounds = zip(derived.starts, derived.ends, strict=True)
    return [b"" if start < 0 else derived.data[start:end].tobytes() for start, end in bounds]
