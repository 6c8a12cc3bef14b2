"""A record as it was served: its derived features and its meta-features, which wait with it for its label."""

from collections.abc import Iterable

from ..history.derived import is_whole, served_bytes

_MARK = b"\x80\x00"  # No meta-features start so. Without it there are only those.
MARK_BYTES = len(_MARK)


def join_served(derived: Iterable[bytes], meta_features: Iterable[bytes]) -> list[bytes]:
    return [_MARK + own + rest if own else rest for own, rest in zip(derived, meta_features, strict=False)]


def split_served(served: bytes) -> tuple[bytes, bytes]:
    """The derived features, which are whole or empty, and the meta-features. Any bytes can be read."""
    if len(served) < MARK_BYTES + 2 or not served.startswith(_MARK):
        return b"", served
    end = MARK_BYTES + served_bytes(served[MARK_BYTES], served[MARK_BYTES + 1])
    return (served[MARK_BYTES:end], served[end:]) if is_whole(served[MARK_BYTES:end]) else (b"", b"")
