"""Accuracy through each drift: the Coll-Stream paper's Figures 4 to 7."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from papers_collstream import Seeds
from papers_runs import METHODS, PUBLISHED, SOFT
from papers_streams import CONCEPT_RECORDS, NAMES, RECORDS

_STRETCH = 50
_COLOURS = "#CC79A7", "#999999", "#E69F00", "#009E73", "#0072B2", "#000000"  # Told apart by the colour-blind.


def plot(found: dict[str, Seeds], path: Path) -> None:
    figure = Figure(figsize=(9, 2.3 * len(found) + 0.6), layout="constrained")
    panels = figure.subplots(len(found), sharex=True, squeeze=False)[:, 0]
    for axes, (name, seeds) in zip(panels, found.items(), strict=True):
        for drift in range(CONCEPT_RECORDS, RECORDS, CONCEPT_RECORDS):
            axes.axvline(drift, color="#cccccc", linewidth=0.8)
        for method, colour in zip(METHODS, _COLOURS, strict=True):
            hits = np.mean([runs[method].hits for runs in seeds], axis=0).reshape(-1, _STRETCH).mean(axis=1)
            width, style = 2.0 if method == PUBLISHED else 1.0, "--" if method == SOFT else "-"
            middles = np.arange(_STRETCH / 2, RECORDS, _STRETCH)
            axes.plot(middles, 100 * hits, style, color=colour, linewidth=width, label=method)
        axes.set_title(NAMES[name], loc="left", fontsize=11)
        axes.set(xlim=(0, RECORDS), ylabel="accuracy, %")
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(f"records; each point is {_STRETCH} of them, and the concept changes at each grey line")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(METHODS), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
