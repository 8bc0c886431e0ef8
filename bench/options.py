"""The command line's choices, as the suites see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from .results import Result
from .workloads import Workload

Cases: TypeAlias = dict[str, Callable[[], Result]]


@dataclass(frozen=True)
class Options:
    """Settings that every suite honours. `overrides` are fields of `Workload`."""

    threads: int
    peers: tuple[str, ...]
    rounds: int
    scale: float
    seed: int
    shapes: int
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def scaled(self, count: int, least: int = 1) -> int:
        """A number of rows, epochs or calls, cut down for a short run."""
        return max(least, round(count * self.scale))

    def adapt(self, workload: Workload) -> Workload:
        """The workload with the user's changes."""
        workload = replace(workload, **self.overrides)
        return replace(workload, rows=self.scaled(workload.rows))

    def cases(
        self,
        measure: Callable[[Workload, "Options"], Result],
        workloads: Mapping[str, Workload],
    ) -> Cases:
        """One case for each workload, or a single one for the user's own sizes."""
        if "sizes" in self.overrides:
            workloads = {"custom": Workload(self.overrides["sizes"])}
        return {name: partial(measure, self.adapt(w), self) for name, w in workloads.items()}
