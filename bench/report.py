"""Turns a run's samples into comparisons, and those into Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from bench.model import Comparison, Figures, Metric, Workload
from bench.runner import Run
from bench.workloads import WORKLOADS


@dataclass(frozen=True)
class Row:
    """A comparison's outcome. A side that was not measured has no figures."""

    title: str
    metric: Metric
    ours: Figures
    rival: str
    theirs: Figures
    target: float | None

    @property
    def ratio(self) -> float | None:
        if self.ours.get(self.metric) and self.theirs.get(self.metric):
            return self.theirs[self.metric] / self.ours[self.metric]
        return None

    @property
    def verdict(self) -> str:
        if self.ratio is None or self.target is None:
            return ""
        return "met" if self.ratio >= self.target else "**missed**"


def rows(run: Run) -> Iterator[Row]:
    for name, samples in run.samples.items():
        if samples:
            medians = {contender: _medians(taken) for contender, taken in samples.items()}
            for comparison in WORKLOADS[name].comparisons:
                yield _row(WORKLOADS[name], comparison, medians, run.free_threaded)


def _medians(samples: list[Figures]) -> Figures:
    return {metric: median(sample[metric] for sample in samples) for metric in samples[0]}


def _row(workload: Workload, comparison: Comparison, medians: dict[str, Figures], free_threaded: bool) -> Row:
    note = comparison.note and f": {comparison.note}"
    rival = min(comparison.rivals(medians), key=lambda name: medians[name][comparison.metric], default="")
    return Row(
        title=workload.title + note,
        metric=comparison.metric,
        ours=medians.get(comparison.subject, {}),
        rival=rival,
        theirs=medians.get(rival, {}),
        target=comparison.free_threaded if free_threaded else comparison.gil,
    )


def markdown(run: Run, *, details: bool) -> str:
    scaled = f", workloads scaled by {run.scale:g}" if run.scale != 1 else ""
    parts = [f"### Python {run.python}, {run.machine}{scaled}", _summary(run)]
    if details:
        parts.append(_details(run))
    if run.not_installed:
        parts.append(f"Not installed, so skipped: {', '.join(run.not_installed)}.")
    parts += [
        f"**Failed:** {contender} in {workload}: {reason}"
        for workload, failures in run.failures.items()
        for contender, reason in failures.items()
    ]
    return "\n\n".join(parts) + "\n"


def _summary(run: Run) -> str:
    def cells(row: Row) -> list[str]:
        def side(figures: Figures) -> list[str]:
            return [_figure(figures, row.metric), _figure(figures, "cpu") if row.metric == "time" else ""]

        outcome = [format_ratio(row.ratio), format_ratio(row.target), row.verdict]
        return [row.title, *side(row.ours), row.rival, *side(row.theirs), *outcome]

    header = ["Workload", "fastq", "CPU", "Best peer", "Its figure", "Its CPU", "Ratio", "Target", "Result"]
    return _table(header, map(cells, rows(run)))


def _details(run: Run) -> str:
    metrics: list[Metric] = ["time", "cpu", "p95", "p99", "memory"]
    lines = (
        [workload, contender, *(_figure(_medians(taken), metric) for metric in metrics), str(len(taken))]
        for workload, samples in run.samples.items()
        for contender, taken in samples.items()
    )
    return _table(["Workload", "Contender", "Time", "CPU", "p95", "p99", "Memory", "Rounds"], lines)


def _table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    lines = [header, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=False))} |" for line in lines)


def _figure(figures: Figures, metric: Metric) -> str:
    if (value := figures.get(metric)) is None:
        return ""
    if metric == "memory":
        return f"{value:,.0f} B" if value < 1e6 else f"{value / 1e6:,.0f} MB"
    size, unit = (1e-9, "ns") if value < 1e-6 else (1e-6, "µs") if value < 1e-3 else (1e-3, "ms")
    return f"{_three_digits(value / size)} {unit}"


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{_three_digits(ratio)}\N{MULTIPLICATION SIGN}"


def _three_digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
