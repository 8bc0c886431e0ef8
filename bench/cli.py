"""Time pympl beside whichever of its peers are installed, and print Markdown tables."""

import argparse
import importlib.util
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

import joblib
from tqdm import tqdm

from . import peers, report
from .options import Cases, Options
from .results import Result
from .suites import SUITES, TITLES
from .workloads import ACTIVATIONS, LOSSES, OPTIMIZERS, WORKLOADS, Workload


def main(argv: Sequence[str] | None = None) -> None:
    """Run `pympl-bench`."""
    argv = sys.argv[1:] if argv is None else list(argv)
    if argv[:1] == ["tables"]:
        from . import tables  # It needs pandas.

        return tables.main(argv[1:])
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    options = _options(args)
    try:
        _check_outputs(args)
        selection = _select(args.names or ["all" if args.list else "train"], options)
        if args.list:
            rows = [[name, TITLES[name], " ".join(cases)] for name, cases in selection.items()]
            return print(report.markdown_table(["suite", "measures", "cases"], rows))
        suites = {}
        for name, cases in selection.items():
            suites[name] = _run(name, cases)
            if args.json:  # After every suite, so that a later failure loses nothing.
                report.write_json(args.json, suites, options)
    except (OSError, ValueError) as error:
        if args.traceback:
            raise
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    print(", ".join(f"{name} {value}" for name, value in report.machine(options).items()))
    if args.plot:
        report.write_plot(args.plot, suites, TITLES)


def _run(suite: str, cases: Cases) -> dict[str, Result]:
    results = {}
    try:
        with tqdm(cases.items(), desc=suite, unit="case", leave=False, disable=None) as progress:
            for name, measure in progress:
                progress.set_postfix_str(name)
                results[name] = measure()
    finally:  # After an error or Ctrl-C too, show what has been measured.
        if suite == "sweep":
            results = dict(sorted(results.items(), key=lambda item: item[1].worst_ratio or 0))
        if results:
            print(f"### {TITLES[suite]}\n\n{report.tables(results)}\n", flush=True)
    return results


def _select(names: Sequence[str], options: Options) -> dict[str, Cases]:
    """The cases that the names ask for, by suite."""
    selection: dict[str, Cases] = {}
    for name in SUITES if "all" in names else names:
        suite, _, case = (f"train/{name}" if name in WORKLOADS else name).partition("/")
        if suite not in SUITES:
            known = ", ".join([*WORKLOADS, *SUITES])
            raise ValueError(f"no workload or suite is named {suite!r}; choose from {known}")
        cases = SUITES[suite](options)
        if case and case not in cases:
            raise ValueError(f"{suite} has no case {case!r}; choose from {', '.join(cases)}")
        selection.setdefault(suite, {}).update({case: cases[case]} if case else cases)
    return selection


def _check_outputs(args: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the measurements."""
    if args.plot and not importlib.util.find_spec("matplotlib"):
        raise ValueError('--plot needs matplotlib: run pip install ".[plot]" in the source folder')
    for path in filter(None, [args.json, args.plot]):
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")


def _options(args: argparse.Namespace) -> Options:
    given = {field.name: getattr(args, field.name) for field in fields(Workload)}
    overrides = {name: value for name, value in given.items() if value is not None}
    return Options(
        args.threads, args.peers, args.rounds, args.scale, args.seed, args.shapes, overrides
    )


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a positive number, not {text}")
        return value

    return number


def _sizes(text: str) -> tuple[int, ...]:
    sizes = text.split(",")
    if len(sizes) < 2 or not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected widths such as 784,256,10, not {text!r}")
    return tuple(map(int, sizes))


def _peers(text: str) -> tuple[str, ...]:
    names = () if text == "none" else tuple(text.split(","))
    if missing := [name for name in names if name not in peers.installed()]:
        choices = ", ".join([*peers.installed(), "none"])
        raise argparse.ArgumentTypeError(f"{missing[0]} is not an installed peer; use {choices}")
    return names


def _parser() -> argparse.ArgumentParser:
    count = _positive(int)
    parser = argparse.ArgumentParser(
        prog="pympl-bench",
        description=__doc__,
        epilog="`pympl-bench tables --help` describes the benchmark of accuracy on tables.",
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads, suites, suite/case, or all (default: train)")
    add("--list", action="store_true", help="list the suites and their cases")
    add("--json", type=Path, metavar="FILE", help="write every sample")
    add("--plot", type=Path, metavar="FILE", help="draw a chart")
    add("--traceback", action="store_true", help="show where an error arose")

    add = parser.add_argument_group("the measurement").add_argument
    add("--threads", type=count, default=joblib.cpu_count(), help="for every contender")
    add(
        "--peers", type=_peers, default=peers.installed(), help=f"of {','.join(peers.ALL)}; or none"
    )
    add("--rounds", type=count, default=3, help="samples of each contender (default: 3)")
    add("--scale", type=_positive(float), default=1.0, help="multiplies rows and repetitions")
    add("--quick", dest="scale", action="store_const", const=0.2, help="the same as --scale 0.2")
    add("--seed", type=int, default=0, help="of the sweep's shapes (default: 0)")
    add("--shapes", type=count, default=16, help="how many the sweep draws (default: 16)")

    add = parser.add_argument_group(
        "a shape of your own, or changes to the named ones"
    ).add_argument
    add("--sizes", type=_sizes, help="widths from inputs to outputs, such as 784,256,10")
    add("--batch", type=count, help="rows in a step")
    add("--rows", type=count, help="rows in an epoch")
    add("--activation", choices=ACTIVATIONS)
    add("--loss", choices=LOSSES)
    add("--optimizer", choices=OPTIMIZERS)
    add("--lr", type=_positive(float), help="learning rate")
    add("--dropout", type=float, help="rate after each hidden layer")
    add("--dtype", choices=["float32", "float64"])
    add("--precision", choices=["bfloat16"])
    add("--noise", action="store_true", default=None, help="never use Fashion-MNIST's rows")
    return parser
