"""How often a model that has changed is published: a small one at every checkpoint, and a large one less often."""

from ...serializers.publications import Publication

MAX_BYTES_PER_SECOND = 100_000
# Whatever its size, a model goes out once this share of the labels that it still remembers is new.
_NEWS_SHARE, _REMEMBERED_LABELS = 0.02, 20_000


def is_due(last: Publication, labels: int, now_ms: int) -> bool:
    """Whether to publish a model that has by now learned so many labels."""
    waited = not 0 <= now_ms - last.time_ms < 1000 * last.size_bytes / MAX_BYTES_PER_SECOND
    return waited or labels - last.labels >= _NEWS_SHARE * min(labels, _REMEMBERED_LABELS)
