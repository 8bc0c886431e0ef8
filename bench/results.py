"""What a benchmark case measures."""

import statistics
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Samples: TypeAlias = dict[str, list[float]]


@dataclass
class Result:
    """Samples by contender, where less is better. The first contender is the subject.

    `figures` describe the subject, and `checks` show by contender that all did the same work.
    """

    work: str
    samples: Samples
    unit: Literal["s", "B"] = "s"
    figures: dict[str, float] = field(default_factory=dict)
    checks: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        """Each contender's median sample."""
        return {name: statistics.median(values) for name, values in self.samples.items()}

    @property
    def subject(self) -> float:
        """The subject's median sample."""
        return next(iter(self.medians.values()))

    @property
    def ratios(self) -> dict[str, float]:
        """How many times the subject's cost each other contender's is."""
        _, *others = self.medians.items()
        return {name: median / self.subject for name, median in others}

    @property
    def worst_ratio(self) -> float | None:
        """The ratio to the fastest other contender, if there is one."""
        return min(self.ratios.values(), default=None)
