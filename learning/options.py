"""The settings of learning."""

from dataclasses import dataclass

from ..errors import CollstreamError, quoted
from ..settings import Settings, setting
from .device.limits import MAX_PEER_SLOTS, MAX_WINDOW
from .models.registry import USER_PREFIX, model_names


@dataclass(frozen=True)
class LearningOptions(Settings):
    """Learning"""

    objective: str = setting(
        "balanced",
        "what answers aim at: the mean of the classes' recalls, or the share of right answers",
        choices=("balanced", "accuracy"),
    )
    thresholds: tuple[str, ...] = setting(
        (), "answer a class from this probability up, and not below it, as in fault=0.2; overrides the objective"
    )
    exact_labels: bool = setting(False, "keep classes apart that differ only in letter case")
    history: bool = setting(True, "give each record features from its device's past, such as change and trend")
    pool: tuple[str, ...] = setting(
        ("own", "fleet", "peer"), "the models that a device may use", choices=("own", "fleet", "peer", *model_names())
    )
    peers: int = setting(
        4, "peers' models in a device's pool; a better one replaces the worst", least=1, most=MAX_PEER_SLOTS
    )
    window: int = setting(100, "labelled records in a device's region table", least=1, most=MAX_WINDOW)
    bins: int = setting(8, "regions for each numeric feature; 1 leaves one score for each model", least=1, most=100)
    grid: bool = setting(False, "one region for each combination of values, instead of one for each value")
    method: str = setting(
        "calibrated",
        "how the pool answers: by a calibrated vote, or by Coll-Stream as published",
        choices=("calibrated", "published"),
    )
    voters: int = setting(
        1, "published method: how many of the best models vote", least=1, most=len(model_names()) + MAX_PEER_SLOTS
    )
    relevance: str = setting(
        "none",
        "published method: weigh regions by their feature's information gain or chi-squared",
        choices=("none", "gain", "chi2"),
    )
    select_features: int = setting(
        0, "published method: use this many of the most relevant features; 0 is all", least=0
    )
    select_threshold: float = setting(0.0, "published method: use only features at least this relevant", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_thresholds()
        if not self.pool:
            raise CollstreamError("COLLSTREAM_POOL must name at least one model")
        if self.uses("peer") and not self.uses("own:linear"):
            raise CollstreamError("COLLSTREAM_POOL needs own:linear beside peer, since that is what peers share")
        selects = self.select_features or self.select_threshold
        if selects and self.relevance == "none":
            raise CollstreamError("selecting features needs COLLSTREAM_RELEVANCE=gain or chi2")
        if self.method != "published" and (self.voters > 1 or self.relevance != "none"):
            raise CollstreamError("COLLSTREAM_VOTERS and COLLSTREAM_RELEVANCE need COLLSTREAM_METHOD=published")

    def class_thresholds(self) -> dict[str, float]:
        found = {}
        for text in self.thresholds:
            label, _, number = text.rpartition("=")
            try:
                threshold = float(number)
            except ValueError:
                threshold = 0.0
            if not (label.strip() and 0 < threshold <= 1):
                raise CollstreamError(
                    f"COLLSTREAM_THRESHOLDS takes CLASS=PROBABILITY, above 0 and up to 1; not {quoted(text)}"
                )
            found[label.strip()] = threshold
        return found

    def uses(self, model: str) -> bool:
        """Whether devices may use a model. A user's own model is in the pool because it was added."""
        return model in self.pool or model.partition(":")[0] in self.pool or model.startswith(USER_PREFIX)
