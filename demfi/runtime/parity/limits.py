"""How far a backend may be from FP32."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    picture_db: float
    """The least PSNR of any frame, from frames to frames."""
    flows_px: float
    """The 99th percentile of the error of `flows`."""
    features: float
    """The 99th percentile of the error of any other output of `deblur` or `encode`, over its root mean square."""
    flows_t_px: float = 1e-3
    """The 99th percentile of the error of `align`, which is FP32 in every precision."""
    synthesis: float
    """The 99th percentile of the error of `synthesize`, where white is 1."""


LIMITS: Mapping[str, Limits] = {
    "fp32": Limits(picture_db=80, flows_px=2e-3, features=1e-3, synthesis=1e-4),
    "fp16": Limits(picture_db=50, flows_px=0.1, features=0.05, synthesis=1e-3),
    "int8": Limits(picture_db=35, flows_px=1.0, features=1.0, synthesis=0.05),
    "fp8": Limits(picture_db=35, flows_px=1.0, features=1.0, synthesis=0.05),
}
