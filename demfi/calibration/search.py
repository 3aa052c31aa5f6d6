"""Measures each layer's sensitivity, and quantises as much of the arithmetic as the quality budget allows."""

import bisect
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from demfi.calibration.footage import Patch
from demfi.calibration.histogram import Method, Quantised
from demfi.calibration.lowering import Models, copied, lower, quantise
from demfi.calibration.runner import Judge
from demfi.calibration.table import Range, layer_of, limits_of, overflowing
from demfi.psnr import decibels

log = logging.getLogger(__name__)

_LOG_EVERY_S = 10


@dataclass(frozen=True, kw_only=True)
class Search:
    models: Models
    ranges: Mapping[str, Range]
    judge: Judge
    precision: Quantised
    method: Method

    def sensitivities(self, layers: Sequence[str], samples: Sequence[Patch]) -> dict[str, float]:
        """The mean square error of the pictures when each layer alone is quantised."""
        errors: dict[str, float] = {}
        logged = -float("inf")
        for layer in layers:
            if time.monotonic() - logged > _LOG_EVERY_S:
                logged = time.monotonic()
                log.info("measuring sensitivity: layer %d of %d", len(errors) + 1, len(layers))
            stage = next(stage for stage in self.models if layer.startswith(f"{stage}."))
            model = copied(self.models[stage])
            quantise(model, self.precision, limits_of(self.ranges, [layer], self.precision, self.method))
            errors[layer] = fmean(self.judge.errors({stage: model}, samples, precision=self.precision))
        return errors

    def ranked(self, sensitivities: Mapping[str, float]) -> list[str]:
        """The layers that cost least error for each multiply-add come first."""
        macs = dict.fromkeys(sensitivities, 0.0)
        for name, seen in self.ranges.items():
            if layer_of(name) in macs:
                macs[layer_of(name)] += seen.macs_per_pixel
        return sorted(sensitivities, key=lambda layer: sensitivities[layer] / macs[layer])

    def errors(self, layers: Sequence[str], samples: Sequence[Patch]) -> list[float]:
        """Of the graphs as they would be written, with these layers quantised and the rest in FP16."""
        limits = limits_of(self.ranges, layers, self.precision, self.method)
        lowered = lower(self.models, self.precision, limits, overflowing(self.ranges))
        return self.judge.errors(lowered, samples, precision=self.precision)

    def most_within(
        self, layers: Sequence[str], samples: Sequence[Patch], min_psnr_db: float
    ) -> tuple[list[str], list[float]]:
        """The longest run from the start of `layers` that meets the budget, and its errors.

        If none does, no layers, and the errors of the first alone.
        """
        measured: dict[int, list[float]] = {}

        def fails(count: int) -> bool:
            measured[count] = self.errors(layers[:count], samples)
            psnr_db = decibels(fmean(measured[count]))
            log.info("%d layers in %s: %.1f dB", count, self.precision, psnr_db)
            return psnr_db < min_psnr_db

        count = bisect.bisect_left(range(1, len(layers)), True, key=fails) if fails(len(layers)) else len(layers)
        return list(layers[:count]), measured[max(count, 1)]
