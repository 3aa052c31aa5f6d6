"""A calibration's result, for people."""

from collections import defaultdict
from typing import NamedTuple

from demfi.calibration.table import LEAST_HEADROOM, Range, Table, layer_of

REPORT = "report.md"
CHART = "sensitivity.png"


class Row(NamedTuple):
    layer: str
    precision: str
    share: float
    """Of the multiply-adds in one window and one t."""
    largest: float
    headroom: float
    sensitivity_db: float | None
    note: str


def rows(table: Table) -> list[Row]:
    """One for each layer, in the order they run."""
    calls: dict[str, list[Range]] = defaultdict(list)
    for name, seen in table.ranges.items():
        if seen.limits:
            calls[layer_of(name)].append(seen)
    total = sum(seen.macs_per_pixel for seen in table.ranges.values())
    result = []
    for layer, nodes in calls.items():
        worst = max(nodes, key=lambda seen: seen.largest)
        note = table.protected.get(layer, "over budget" if layer in table.sensitivity_db else "")
        if layer in table.quantised:
            precision, note = str(table.precision), ""
        elif worst.headroom < LEAST_HEADROOM:
            precision, note = "fp32", ", ".join(filter(None, [note, "would overflow FP16"]))
        else:
            precision = "fp16"
        share = sum(seen.macs_per_pixel for seen in nodes) / total
        result.append(
            Row(layer, precision, share, worst.largest, worst.headroom, table.sensitivity_db.get(layer), note)
        )
    return result


def summary(table: Table) -> list[str]:
    layers, name, samples = rows(table), table.precision.upper(), table.samples
    lowered = sum(row.precision == table.precision for row in layers)
    kept = [row.layer for row in layers if row.precision == "fp32"]
    lines = [
        f"{name}: {table.share():.1%} of the multiply-adds at x2 and {table.share(times=7):.1%} at x8, "
        f"in {lowered} of {len(layers)} layers"
        + ("" if table.precision == "fp16" else f", with {table.method} scales"),
        f"PSNR to FP32: {table.psnr_db:.1f} dB, where higher is closer (budget {table.min_psnr_db:g} dB; worst patch "
        f"{table.worst_psnr_db:.1f} dB), over {samples['held_out']} held-out patches",
    ]
    if half := [row for row in layers if row.precision == "fp16"]:
        tightest = min(half, key=lambda row: row.headroom)
        lines.append(f"FP16 headroom: at least {tightest.headroom:,.0f} times, at {tightest.layer}")
    if kept:
        lines.append(f"Kept in FP32, since they would overflow: {', '.join(kept)}")
    return [
        *lines,
        "Speed was not measured here; `demfi bench` compares this bundle with the default on your hardware.",
    ]


def markdown(table: Table) -> str:
    lines = [
        f"# Calibration of model {table.weights_sha256[:8]}, {table.boosts} boosts",
        "",
        *(f"- {line}" for line in summary(table)),
        "",
        f"![Chart of the layers]({CHART})",
        "",
        "| Layer | Precision | Multiply-adds | Largest value | FP16 headroom | PSNR if quantised alone | Note |",
        "|---|---|---:|---:|---:|---:|---|",
    ]
    for row in rows(table):
        alone = "" if row.sensitivity_db is None else f"{row.sensitivity_db:.1f} dB"
        headroom = f"{row.headroom:,.0f}x" if row.headroom >= 10 else f"{row.headroom:.2g}x"
        cells = [row.layer, row.precision, f"{row.share:.1%}", f"{row.largest:.3g}", headroom, alone, row.note]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
