"""Judges a comparison against the limits of its precision."""

import dataclasses
import statistics
from dataclasses import dataclass
from typing import Any

from demfi.runtime.parity.compare import Comparison, TensorError
from demfi.runtime.parity.limits import LIMITS, Limits
from demfi.runtime.parity.measures import UNBOUNDED

FORMAT_VERSION = 1

SMALLEST_SIZE = 0.1
"""Features that are nearly all zero, as on a still scene, are judged as if they were of this size."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """One output of one stage, at its worst."""

    tensor: TensorError
    limit: float
    """On the 99th percentile."""

    @property
    def passed(self) -> bool:
        return self.tensor.error.p99 <= self.limit and self.tensor.error.max < UNBOUNDED


class Verdict:
    def __init__(self, comparison: Comparison, limits: Limits | None = None) -> None:
        self.comparison = comparison
        self.limits = limits or LIMITS[comparison.backend.precision]
        by_output: dict[tuple[str, str], list[Check]] = {}
        for tensor in comparison.tensors:
            by_output.setdefault((tensor.stage, tensor.name), []).append(
                Check(tensor=tensor, limit=self._limit(tensor))
            )
        self.checks = [
            max(checks, key=lambda check: (not check.passed, check.tensor.error.p99 / check.limit))
            for checks in by_output.values()
        ]

    def _limit(self, tensor: TensorError) -> float:
        if tensor.stage in ("deblur", "encode"):
            relative = self.limits.features * max(tensor.size, SMALLEST_SIZE)
            return self.limits.flows_px if tensor.name == "flows" else relative
        return self.limits.flows_t_px if tensor.stage == "align" else self.limits.synthesis

    @property
    def first_departure(self) -> str | None:
        """The first stage that is out of its limits."""
        stages = [check.tensor.stage for check in self.checks if not check.passed]
        return stages[0] if stages else None if self.comparison.closer_boosts is None else "synthesize"

    @property
    def failures(self) -> list[str]:
        """One line for each, earliest stage first."""
        lines = []
        for check in self.checks:
            tensor = check.tensor
            if tensor.error.max >= UNBOUNDED:
                lines.append(f"{tensor.stage}: {tensor.name} is not finite")
            elif not check.passed:
                lines.append(
                    f"{tensor.stage}: {tensor.name} is off by {tensor.error.p99:.2g} (limit {check.limit:.2g})"
                )
        if (boosts := self.comparison.closer_boosts) is not None:
            lines.append(
                f"synthesize: its results are those of {boosts} boosts, not {self.comparison.reference.boosts}"
            )
        if (level := self.comparison.worst_frame.psnr_db) < self.limits.picture_db:
            lines.append(f"picture: the worst frame has {level:.1f} dB (limit {self.limits.picture_db:g})")
        return lines

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def mean_psnr_db(self) -> float:
        return statistics.fmean(frame.psnr_db for frame in self.comparison.frames if not frame.rounded)

    def to_dict(self) -> dict[str, Any]:
        comparison = self.comparison
        return {
            "version": FORMAT_VERSION,
            "passed": self.passed,
            "first_departure": self.first_departure,
            "failures": self.failures,
            "backend": dataclasses.asdict(comparison.backend),
            "reference": dataclasses.asdict(comparison.reference),
            "limits": dataclasses.asdict(self.limits),
            "mean_psnr_db": self.mean_psnr_db,
            "worst_frame": dataclasses.asdict(comparison.worst_frame),
            "stages": [
                {**dataclasses.asdict(check.tensor), "limit": check.limit, "passed": check.passed}
                for check in self.checks
            ],
            "frames": [dataclasses.asdict(frame) for frame in comparison.frames],
        }
