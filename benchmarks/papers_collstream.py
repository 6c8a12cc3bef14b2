"""Tables 1 to 6 and section 5.9 of the Coll-Stream paper, with its figures in brackets."""

from collections.abc import Sequence

import numpy as np
from papers_runs import BINS, METHODS, NOISES, PUBLISHED, SELECTION_NAMES, SELECTIONS, VARIATIONS, Run
from papers_streams import GENERATED, NAMES
from papers_tables import show

Seeds = list[dict[str, Run]]

_TABLE_1 = {
    "stagger": (78.86, 72.74, 81.96, 93.76, 97.42),
    "sea": (89.72, 90.96, 92.42, 90.98, 94.72),
    "web": (58.24, 57.06, 58.62, 66.16, 71.00),
    "reuters": (68.08, 62.90, 72.36, 66.94, 76.92),
}
_TABLE_2 = (94.72, 30112), (90.82, 23776), (79.58, 20608), (63.34, 17440), (54.64, 15856)
_TABLE_3 = (81.08, 81.94, 82.82, 81.42, 83.68), (71.44, 72.72, 73.12, 71.96, 73.22), (63.12, 64.12, 63.90, 63.90, 63.78)
_TABLE_4 = {"stagger": (95.86, 97.42), "sea": (94.24, 94.72), "web": (71.00, 72.36), "reuters": (76.92, 77.78)}
_TABLE_5 = {
    "stagger": (90.78, 97.40, 93.98, 97.40, 97.40),
    "sea": (87.78, 96.12, 95.10, 96.12, 94.72),
    "web": (67.38, 66.54, 67.80, 66.54, 66.40),
    "reuters": (77.00, 76.32, 76.68, 76.06, 75.64),
}
_TABLE_6 = {
    "stagger": (3, 6, 4, 5, 9),
    "sea": (4, 8, 5, 8, 12),
    "web": (300, 900, 234, 782, 2820),
    "reuters": (300, 900, 502, 986, 1683),
}


def accuracy(seeds: Seeds, run: str) -> float:
    return 100 * float(np.mean([runs[run].hits.mean() for runs in seeds]))


def _size(seeds: Seeds, run: str) -> float:
    return float(np.mean([runs[run].size for runs in seeds]))


def _beside(seeds: Seeds, runs: Sequence[str], paper: Sequence[float]) -> list[str]:
    return [
        f"{accuracy(seeds, run):.2f}" + (f" ({paper[at]:.2f})" if at < len(paper) else "")
        for at, run in enumerate(runs)
    ]


def show_tables(found: dict[str, Seeds]) -> None:
    def spread(seeds: Seeds) -> float:
        return float(np.std([accuracy([runs], PUBLISHED) for runs in seeds], ddof=len(seeds) > 1))

    rows = [[NAMES[name], *_beside(seeds, METHODS, _TABLE_1[name]), spread(seeds)] for name, seeds in found.items()]
    show("Table 1: accuracy", ["", *METHODS, "Coll-Stream's s.d."], rows)
    _show_sea(found["sea"])
    rows = [
        [NAMES[name], *_beside(seeds, ["other pool", PUBLISHED][:: 1 if name in GENERATED else -1], _TABLE_4[name])]
        for name, seeds in found.items()
    ]
    show("Table 4: the last concept in the pool, or not", ["", "without", "with"], rows)
    _show_selection(found)
    _show_variations(found)


def _show_sea(seeds: Seeds) -> None:
    runs = [PUBLISHED, *(f"{bins} bins" for bins in BINS[1:])]
    rows = [
        [
            bins,
            *_beside(seeds, [run], [paper]),
            f"{(size := _size(seeds, run)):.0f}",
            f"{size / _size(seeds, PUBLISHED):.0%} ({paper_bytes / _TABLE_2[0][1]:.0%})",
        ]
        for bins, run, (paper, paper_bytes) in zip(BINS, runs, _TABLE_2, strict=True)
    ]
    show("Table 2: granularity, on SEA", ["bins", "accuracy", "regions", "share of the most"], rows)
    rows = [
        [f"{noise:.0%}", *_beside(seeds, [f"{method} {noise}" for method in METHODS], paper)]
        for noise, paper in zip(NOISES, _TABLE_3, strict=True)
    ]
    show("Table 3: label noise, on SEA", ["noise", *METHODS], rows)


def _show_selection(found: dict[str, Seeds]) -> None:
    rows = [
        [NAMES[name], ", ".join(map(str, SELECTIONS[name])), *_beside(seeds, SELECTION_NAMES, _TABLE_5[name])]
        for name, seeds in found.items()
    ]
    show("Table 5: accuracy with feature selection", ["", "parameters", *SELECTION_NAMES], rows)
    rows = []
    for name, seeds in found.items():
        ours, paper = [_size(seeds, run) for run in SELECTION_NAMES], _TABLE_6[name]
        cells = (f"{n:.0f}, {n / ours[-1]:.0%} ({m}, {m / paper[-1]:.0%})" for n, m in zip(ours, paper, strict=True))
        rows.append([NAMES[name], *cells])
    show("Table 6: features in the pool, and their share", ["", *SELECTION_NAMES], rows)


def _show_variations(found: dict[str, Seeds]) -> None:
    def change(seeds: Seeds, variation: str) -> str:
        tried = [runs for runs in seeds if variation in runs]
        return f"{accuracy(tried, variation) - accuracy(tried, PUBLISHED):+.2f}" if tried else ""

    rows = [[variation, *(change(seeds, variation) for seeds in found.values())] for variation in VARIATIONS]
    show("Section 4.2: what each variation adds to Table 1", ["", *(NAMES[name] for name in found)], rows)


def show_lengths(found: dict[int, dict[str, Run]]) -> None:
    rows = [[f"{records:,}", *(accuracy([runs], run) for run in runs)] for records, runs in found.items()]
    show("Section 5.9: the length of the stream, on SEA", ["records", *next(iter(found.values()))], rows)
