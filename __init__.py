"""A classifier for every Kafka key, each borrowing from the others.

The names below need no broker. Each is imported when first used, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .errors import CollstreamError
    from .library.collstream import CollStream
    from .library.evaluation.backtest import evaluate
    from .library.fleet import Fleet
    from .library.iusds import IUSDS
    from .library.paper.bayes import NaiveBayes
    from .library.paper.generators import sea, stagger
    from .library.paper.hoeffding import HoeffdingTree
    from .library.paper.similarity import concept_similarity

_HOMES = {
    "IUSDS": "library.iusds",
    "CollStream": "library.collstream",
    "CollstreamError": "errors",
    "Fleet": "library.fleet",
    "HoeffdingTree": "library.paper.hoeffding",
    "NaiveBayes": "library.paper.bayes",
    "concept_similarity": "library.paper.similarity",
    "evaluate": "library.evaluation.backtest",
    "sea": "library.paper.generators",
    "stagger": "library.paper.generators",
}
__all__ = [
    "IUSDS",
    "CollStream",
    "CollstreamError",
    "Fleet",
    "HoeffdingTree",
    "NaiveBayes",
    "concept_similarity",
    "evaluate",
    "sea",
    "stagger",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
