"""Coll-Stream for one device, over any pool of Python models."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..errors import RefusedError, quoted
from ..learning.ensemble.region_table import WORST_LOSS, places_in
from ..learning.ensemble.selection import MAX_LABELS, make_rules
from ..learning.ensemble.weighting import brier_loss, new_weighing, weigh_pool
from .options import learning_options
from .paper.bayes import NaiveBayes
from .paper.classifier import Classifier, most_likely
from .paper.members import Learner, Member, Model
from .paper.records import Label, Observation, Record, as_label, as_record, observe
from .paper.regions import Discretizer
from .paper.window import Window


class Region(NamedTuple):
    records: int
    scores: dict[str, float]  # Each model's accuracy there; with the soft vote, 1 less half its Brier score.


class _Kept(NamedTuple):
    x: Record
    y: Label
    seen: Observation


class CollStream(Classifier):
    """Answers each record with the model that has lately done best in the record's regions (section 4).

    Args:
        pool: Trained models, in a list or by name. They predict, and never learn. A model has `predict_one` or
            `predict_proba_one`, or is a function of the record.
        local: Models that also learn from this device's labels (4.2.3). True is one `NaiveBayes`, and False none.
        scoring: "published", or "soft" for the workers' vote, which follows a drift sooner.
        window: How many of the latest labelled records the region table holds.
        voters: How many of the best models vote, each with its accuracy (4.2.1).
        relevance: Weigh regions by their feature's information gain or chi-squared (4.2.2).
        select_features: Use only this many of a record's regions, the most relevant (5.7); 0 is all.
        select_threshold: Use only regions whose feature is at least this relevant (5.7).
        bins: Regions for each numeric feature (5.4).
        ranges: The lowest and highest value of numeric features, for bins of equal width. Others follow the window.
        grid: One region for each combination of values (Figure 2), instead of one for each value.
        most_models: A bound on the pool, which `add_model` keeps by dropping the worst (4.2.4).

    Neither model below knows the concept, but each is right in its own regions:

    >>> from collstream import stagger
    >>> device = CollStream({"yes": lambda x: True, "no": lambda x: False}, local=False, relevance="gain")
    >>> for x, y in stagger(200, concepts=[2]):
    ...     device.learn_one(x, y)
    >>> device.predict_one({"size": "small", "color": "red"}), device.predict_one({"size": "large", "color": "red"})
    (False, True)
    >>> device.regions()["size = small"].scores
    {'yes': 0.0, 'no': 1.0}
    """

    def __init__(
        self,
        pool: Iterable[Model] | Mapping[str, Model] = (),
        *,
        local: bool | Learner | Sequence[Learner] | None = True,
        scoring: Literal["published", "soft"] = "published",
        window: int = 100,
        voters: int = 1,
        relevance: Literal["none", "gain", "chi2"] = "none",
        select_features: int = 0,
        select_threshold: float = 0.0,
        bins: int = 8,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        grid: bool = False,
        most_models: int | None = None,
    ) -> None:
        if not isinstance(pool, Iterable):
            raise RefusedError("arguments", f"pool is a list or a dict of models, not {type(pool).__name__}")
        if scoring != "published" and (scoring, voters, relevance) != ("soft", 1, "none"):
            raise RefusedError(
                "arguments", "scoring is published or soft, and only published takes voters or relevance"
            )
        # River clones and prints an estimator from the attributes that are named as its arguments.
        self.pool, self.local = pool if isinstance(pool, Mapping) else list(pool), local
        self.scoring, self.window, self.voters, self.relevance = scoring, window, voters, relevance
        self.select_features, self.select_threshold = select_features, select_threshold
        self.bins, self.ranges, self.grid, self.most_models = bins, ranges, grid, most_models
        names = "window", "voters", "relevance", "select_features", "select_threshold", "bins"
        self._options = learning_options(method="published", **{name: getattr(self, name) for name in names})
        if most_models is not None and most_models < max(len(self.pool), 1):
            raise RefusedError("arguments", f"most_models is {most_models}, and the pool holds {len(self.pool)}")
        self._discretizer, self._rules = Discretizer(bins, ranges or {}, grid), make_rules(self._options, 64)
        self._kept, self._labels, self._classes = list[_Kept](), 0, dict[Label, int]()
        self._learners = _learners(local)
        self._members = {f"local{at or ''}": Member(learner) for at, learner in enumerate(self._learners)}
        self._window, self._added = Window(window, len(self._members)), 0
        for name, model in self.pool.items() if isinstance(self.pool, Mapping) else enumerate(self.pool):
            self.add_model(model, str(name))

    @property
    def models(self) -> dict[str, Model]:
        """The local learners and the pool as it is now. A model that was given no name is numbered."""
        return {name: member.model for name, member in self._members.items()}

    def learn_one(self, x: Record, y: Label) -> None:
        """Score every model on the record, and forget the oldest of a full window (algorithm 4.1)."""
        x, y = as_record(x), as_label(y)
        if y not in self._classes and len(self._classes) == MAX_LABELS:
            raise RefusedError("classes", f"the label {quoted(str(y))} would make more than {MAX_LABELS} classes")
        kept = _Kept(dict(x), y, observe(x))
        losses = [self._loss(member, x, y) for member in self._members.values()]
        for learner in self._learners:
            learner.learn_one(x, y)
        place = self._window.add(
            self._discretizer.keys(kept.seen), self._classes.setdefault(y, len(self._classes)), losses
        )
        self._kept[place : place + 1] = [kept]
        self._labels += 1
        due = self._labels % self.window == 0 or (self._labels < self.window and self._labels.bit_count() == 1)
        if due and self._discretizer.fit(kept.seen for kept in self._kept):
            self._rebin()

    def predict_one(self, x: Record) -> Label | None:
        """The chosen model's answer, or the vote's (algorithm 4.2). None if no model has one."""
        return most_likely(self._vote(x, Member.ballot if self.scoring == "published" else Member.probabilities)[0])

    def predict_proba_one(self, x: Record) -> dict[Label, float]:
        """The chosen model's probabilities, or each class's share of the vote."""
        return self._vote(x, Member.ballot if self.voters > 1 else Member.probabilities)[0]

    def weights(self, x: Record) -> dict[str, float]:
        """The models that would answer this record, and their weights."""
        return self._vote(x, Member.probabilities)[1]

    def regions(self) -> dict[str, Region]:
        """The region table, under names such as `color = red`, `2 <= heat < 3` and `note:noisy`."""
        table, found = self._window.table, {}
        for _, _, seen in self._kept:
            for name, key in self._discretizer.named_keys(seen):
                if name not in found:
                    scores = 1 - table.losses[:, places := places_in(table, key)].mean(axis=1) / WORST_LOSS
                    found[name] = Region(len(places), dict(zip(self._members, scores.tolist(), strict=True)))
        return dict(sorted(found.items()))

    def add_model(self, model: Model, name: str | None = None) -> str | None:
        """Try a model on the window, and add it. Returns the name of the model that a full pool dropped, if any.

        That is the worst over the window, which may be the newcomer; of equals, the oldest.

        >>> device = CollStream({"no": lambda x: False}, local=False, most_models=1)
        >>> device.learn_one({"heat": 0.9}, True)
        >>> device.add_model(lambda x: x["heat"] > 0.5, "hot")
        'no'
        """
        member = Member(model)
        if name is None:
            name = next(str(n) for n in itertools.count(self._added) if str(n) not in self._members)
        if name in self._members:
            raise RefusedError("arguments", f"there is already a model named {quoted(str(name))}")
        self._added += 1
        self._window.add_model([self._loss(member, x, y) for x, y, _ in self._kept])
        self._members[name], own = member, len(self._learners)
        if self.most_models is None or len(self._members) - own <= self.most_models:
            return None
        worst = list(self._members)[own + int(self._window.table.losses[own:].sum(axis=1).argmax())]
        self.remove_model(worst)
        return worst

    def remove_model(self, name: str) -> None:
        names = list(self._members)
        if name not in names[len(self._learners) :]:
            raise RefusedError("arguments", f"the pool has no model named {quoted(str(name))}")
        self._window.drop_model(names.index(name))
        del self._members[name]

    def _loss(self, member: Member, x: Record, y: Label) -> float:
        if self.scoring == "published":
            return float(member.answer(x) != y)
        if not (probabilities := member.probabilities(x)):
            return 1.0
        others = [share for label, share in probabilities.items() if label != y]
        return brier_loss(np.array([probabilities.get(y, 0.0), *others], np.float32), 0)

    def _rebin(self) -> None:
        """Sort the window into the new bins. This happens only when its oldest record is in the first place."""
        losses, self._window = self._window.table.losses.T, Window(self.window, len(self._members))
        for (_, y, seen), loss in zip(self._kept, losses, strict=False):
            self._window.add(self._discretizer.keys(seen), self._classes[y], loss / WORST_LOSS)

    def _vote(
        self, x: Record, predict: Callable[[Member, Record], Mapping[Label, float]]
    ) -> tuple[dict[Label, float], dict[str, float]]:
        """The weighted vote, and each voter's weight.

        Only the chosen models predict. One that has no answer is left out, and the choice is made again.
        """
        keys = np.array(self._discretizer.keys(observe(x)), np.int64)
        present = np.ones(len(self._members), np.float32)
        while True:
            probabilities, chosen = dict.fromkeys(self._classes, 0.0), {}
            for at, ((name, member), weight) in enumerate(
                zip(self._members.items(), self._weigh(keys, present), strict=True)
            ):
                if weight > 0:
                    chosen[name] = weight
                    if not (answer := predict(member, x)):
                        present[at] = 0
                        break
                    for label, share in answer.items():
                        probabilities[label] = probabilities.get(label, 0.0) + weight * share
            else:
                total = sum(probabilities.values())
                return {label: share / total for label, share in probabilities.items()} if total else {}, chosen

    def _weigh(self, keys: np.ndarray, present: np.ndarray) -> list[float]:
        if len(keys) > len(self._rules.by_key):
            self._rules = make_rules(self._options, 2 * len(keys))
        rules, weighing = self._rules if self.scoring == "published" else None, new_weighing(len(present), self.window)
        # With no fleet to give a model's mean loss, the same is expected of all.
        weigh_pool(self._window.table, keys, present, np.zeros_like(present), rules, weighing)
        return weighing.weights.tolist()


def _learners(local: bool | Learner | Sequence[Learner] | None) -> list[Learner]:
    if local is None or isinstance(local, bool):
        return [NaiveBayes()] if local else []
    learners = [local] if hasattr(local, "learn_one") or not isinstance(local, Sequence) else list(local)
    if not all(hasattr(learner, "learn_one") for learner in learners):
        raise RefusedError("arguments", "a local model needs learn_one")
    return learners  # pyright: ignore[reportReturnType]
