"""Results as Markdown tables, JSON and a chart."""

import json
import os
import platform
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from pympl import _core

from .options import Options
from .results import Result

Results: TypeAlias = Mapping[str, Result]

_FASTEST = "fastest"
_PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3, "": 1.0, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
_LIBRARIES = ("numpy", "sklearn", "torch", "jax", "onnxruntime")
_SETTINGS = ("PYMPL_", "OMP_", "GOMP_", "OPENBLAS_", "MKL_", "XLA_")


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table that is aligned for the terminal and is also valid Markdown."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def quantity(value: float, unit: str = "") -> str:
    """Three significant digits and an SI prefix."""
    value = float(f"{value:.3g}")
    prefix = next((name for name, size in _PREFIXES.items() if abs(value) >= size), "")
    return f"{value / _PREFIXES[prefix]:g} {prefix}{unit}".rstrip()


def geometric_means(results: Results) -> dict[str, float]:
    """The mean ratio to each contender, and to each case's fastest, over the cases it ran."""
    ratios = [{**r.ratios, _FASTEST: r.worst_ratio} for r in results.values() if r.worst_ratio]
    return {
        name: statistics.geometric_mean(case[name] for case in ratios if name in case)
        for name in _names(ratios)
    }


def tables(results: Results) -> str:
    """A table of the measurements, and one of the work that was done and its outcome."""
    return f"{_measurements(results)}\n\n{_details(results)}"


def _names(mappings: Iterable[Iterable[str]]) -> list[str]:
    """Every key once, in order of appearance."""
    return list(dict.fromkeys(name for mapping in mappings for name in mapping))


def _times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"


def _measurements(results: Results) -> str:
    header = ["case", *_names(result.samples for result in results.values())]
    if any(len(result.ratios) > 1 for result in results.values()):
        header.append(_FASTEST)
    header += _names(result.figures for result in results.values())

    rows = []
    for case, result in results.items():
        row = {name: quantity(value, result.unit) for name, value in result.medians.items()}
        for name, ratio in result.ratios.items():
            row[name] += f" ({_times(ratio)})"
        if result.worst_ratio:
            row[_FASTEST] = _times(result.worst_ratio)
        for name, value in result.figures.items():
            row[name] = quantity(value) if value >= 1000 else f"{value:.3g}"
        rows.append({"case": case, **row})
    if len(results) > 1 and (means := geometric_means(results)):
        rows.append({"case": "geometric mean", **{n: _times(mean) for n, mean in means.items()}})
    return markdown_table(header, [[row.get(name, "") for name in header] for row in rows])


def _details(results: Results) -> str:
    rows = [
        {"case": case, "work": result.work}
        | {
            f"{check}: {name}": f"{value:.4g}"
            for check, values in result.checks.items()
            for name, value in values.items()
        }
        for case, result in results.items()
    ]
    header = _names(rows)
    return markdown_table(header, [[row.get(name, "") for name in header] for row in rows])


def machine(options: Options) -> dict[str, Any]:
    """What the figures depend on: hardware, the libraries that ran, and their settings."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.machine(),
        "threads": options.threads,
        "isa": _core.build_info()["isa"],
        "python": platform.python_version(),
        **{name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules},
        **{name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)},
    }


def write_json(path: Path, suites: Mapping[str, Results], options: Options) -> None:
    """Write every sample, with what the tables derive from them."""
    document = {
        "machine": machine(options),
        "options": asdict(options),
        "suites": {
            suite: {
                "cases": {
                    case: {**asdict(result), "medians": result.medians, "ratios": result.ratios}
                    for case, result in results.items()
                },
                "geometric_means": geometric_means(results),
            }
            for suite, results in suites.items()
        },
    }
    path.write_text(json.dumps(document, indent=2) + "\n")


def write_plot(path: Path, suites: Mapping[str, Results], titles: Mapping[str, str]) -> None:
    """Draw a panel for each suite: every contender's speed, relative to the subject's."""
    from matplotlib.figure import Figure

    widest = max(sum(len(r.samples) for r in results.values()) for results in suites.values())
    figure = Figure(figsize=(max(7, 0.42 * widest), 3.4 * len(suites)), layout="constrained")
    panels = figure.subplots(len(suites), squeeze=False)[:, 0]
    for axes, (suite, results) in zip(panels, suites.items(), strict=True):
        contenders = _names(result.samples for result in results.values())
        width = 0.86 / len(contenders)
        for place, name in enumerate(contenders):
            ran = {i: r for i, r in enumerate(results.values()) if name in r.samples}
            bars = axes.bar(
                [i + (place - (len(contenders) - 1) / 2) * width for i in ran],
                [
                    100 * r.subject / r.medians[name] if name in r.ratios else 100
                    for r in ran.values()
                ],
                width,
                label=name,
            )
            labels = [quantity(r.medians[name], r.unit).replace(" ", "\n") for r in ran.values()]
            axes.bar_label(bars, labels, fontsize=7, padding=1)
        axes.set_xticks(range(len(results)), list(results))
        axes.set(title=titles[suite], ylabel=f"speed, % of {contenders[0]}", ymargin=0.13)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=130)
