"""Draws the ratios of one or more runs as bars on a log scale, with losses left of the line at 1."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.report import format_ratio, rows
from bench.runner import Run

COLOURS = ["#2a6fbb", "#e69f00", "#009e73", "#8d6cab"]
LOSS = "#c1272d"


def draw(runs: Sequence[Run], path: Path) -> None:
    series = [{row.title: row.ratio for row in rows(run) if row.ratio} for run in runs]
    titles = list(dict.fromkeys(title for ratios in series for title in ratios))
    if not titles:
        raise SystemExit("Nothing to chart: no workload has figures for both fastq and a peer.")
    every = [1, *(ratio for ratios in series for ratio in ratios.values())]
    lowest, highest = min(every) / 2, max(every) * 2
    thickness = 0.8 / len(runs)

    figure = Figure(figsize=(11, 1.4 + len(titles) * (0.12 + 0.13 * len(runs))), layout="constrained")
    axes = figure.subplots()
    for index, (run, ratios) in enumerate(zip(runs, series, strict=True)):
        places = [titles.index(title) - 0.4 + (index + 0.5) * thickness for title in ratios]
        lengths = [ratio - 1 for ratio in ratios.values()]
        colour = COLOURS[index % len(COLOURS)]
        bars = axes.barh(places, lengths, thickness, left=1, color=colour, label=f"Python {run.python}")
        labels = axes.bar_label(bars, [format_ratio(ratio) for ratio in ratios.values()], padding=3, size=8)
        for label, length in zip(labels, lengths, strict=True):
            if length < 0:
                label.set(color=LOSS, weight="bold")

    axes.axvspan(lowest, 1, color=LOSS, alpha=0.06, linewidth=0, zorder=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(lowest, highest), ylim=(len(titles) - 0.4, -0.6), axisbelow=True)
    axes.set_xlabel(
        "fastq's advantage over the best peer or baseline (log scale); left of the line, it loses"
    )
    axes.set_yticks(range(len(titles)), titles, size=9)
    axes.xaxis.set_major_formatter(lambda ratio, _: format_ratio(ratio))
    axes.tick_params(which="both", left=False)
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "left", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(runs), frameon=False, title=runs[0].machine)
    figure.savefig(path, dpi=150)
