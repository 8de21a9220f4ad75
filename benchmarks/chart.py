"""The charts for the docs."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, PercentFormatter

_COLOURS = {"scikit-learn": "#2a6fb0", "BornClassifierSQL": "#d9822b", "multinomial": "#2a6fb0", "bernoulli": "#d9822b"}


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nbsql"}):
        figure.savefig(path, metadata={"Date": None})


def ratios(measured: dict[str, float], path: Path) -> None:
    """Each key is ``job|peer``."""
    jobs, peers = zip(*(key.split("|") for key in measured), strict=True)
    figure = Figure(figsize=(9, 1 + 0.21 * len(measured)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(jobs)), [r - 1 for r in measured.values()], left=1, color=[_COLOURS[p] for p in peers])
    axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in measured.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(jobs)), jobs, fontsize=8)
    axes.set(
        xscale="log", xlabel="The peer's time over nbsql's: right of the line, nbsql is faster", ylim=(len(jobs), -1)
    )
    axes.set_xlim(min(measured.values()) / 2, max(measured.values()) * 2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(handles=[Patch(color=_COLOURS[p], label=f"against {p}") for p in dict.fromkeys(peers)], frameon=False)
    _save(figure, path)


def vocabulary(corpora: dict[str, dict[str, dict[int, float]]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(1, len(corpora)), corpora.items(), strict=True):
        for event_model, curve in curves.items():
            axes.plot(*zip(*sorted(curve.items()), strict=True), "o-", color=_COLOURS[event_model], label=event_model)
        axes.set(title=name, xscale="log", xlabel="Terms in the vocabulary", ylabel="Accuracy")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(frameon=False)
    _save(figure, path)
