"""The command line."""

import argparse
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import bench
from bench.model import Workload, family, is_fastq
from bench.report import markdown
from bench.runner import Run, run_all
from bench.workloads import GROUPS, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    listing = (f"  {group}: {' '.join(each.name for each in members)}" for group, members in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=bench.__doc__,
        epilog="\n".join(["groups and workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads or groups (default: all)")
    add("--rounds", type=int, default=5, metavar="N", help="measurements of each contender (default: 5)")
    add("--only", nargs="+", default=[], metavar="CONTENDER", help="such as fastq, tonio or ThreadPool/1")
    add("--scale", type=float, default=1, metavar="F", help="multiplies every workload's size")
    add("--limit", type=float, default=60, metavar="SECONDS", help="for one measurement (default: 60)")
    add("--details", action="store_true", help="also print every contender's figures")
    add("--json", type=Path, metavar="FILE", help="save the samples")
    add("--load", type=Path, nargs="+", metavar="FILE", help="report on saved samples and run nothing")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios, as .svg or .png")
    args = parser.parse_args()

    names = {contender.name for workload in WORKLOADS.values() for contender in workload.contenders}
    if unknown := set(args.names) - GROUPS.keys() - WORKLOADS.keys():
        parser.error(f"no such workload or group: {', '.join(sorted(unknown))} (--help lists them)")
    if unknown := set(args.only) - names - set(map(family, names)):
        parser.error(f"no such contender: {', '.join(sorted(unknown))}")
    if not (args.rounds > 0 and args.scale > 0 and args.limit > 0):
        parser.error("--rounds, --scale and --limit must be positive")
    if args.load and args.json:
        parser.error("--load runs nothing, so --json has nothing to save")
    if args.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib")
    return args


def select(names: list[str]) -> list[Workload]:
    return [
        workload
        for group, members in GROUPS.items()
        for workload in members
        if not names or group in names or workload.name in names
    ]


def load(path: Path, workloads: list[Workload]) -> Run:
    run = Run(**json.loads(path.read_text()))
    run.samples = {each.name: run.samples.get(each.name, {}) for each in workloads}
    return run


def main() -> int:
    args = parse_arguments()
    workloads = select(args.names)
    if args.load:
        runs = [load(path, workloads) for path in args.load]
    else:
        runs = [run_all(workloads, args.only, args.rounds, args.scale, args.limit)]
    if args.json:
        args.json.write_text(json.dumps(asdict(runs[0]), indent=1) + "\n")
    for run in runs:
        print(markdown(run, details=args.details))
    if args.chart:
        from bench.chart import draw

        draw(runs, args.chart)
    return any(is_fastq(name) for run in runs for failed in run.failures.values() for name in failed)


if __name__ == "__main__":
    sys.exit(main())
