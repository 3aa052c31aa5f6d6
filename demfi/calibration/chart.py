"""A bar for each layer: its sensitivity to quantisation or, for FP16, how much of the range it uses."""

import io
import math

from PIL import Image, ImageDraw, ImageFont

from demfi.bundle.rewrite.half import LARGEST
from demfi.calibration.summary import rows
from demfi.calibration.table import LEAST_HEADROOM, Table

_COLOURS = {"int8": "#2a78d6", "fp8": "#2a78d6", "fp16": "#9aa0a6", "fp32": "#d9622b"}
_ROW, _TOP, _BARS, _MARGIN, _NOTES = 17, 78, 520, 16, 360


def draw_chart(table: Table) -> bytes:
    """A PNG. A longer bar is always a layer that minds the lower precision more."""
    layers, font = rows(table), ImageFont.load_default(12)
    values: list[float | None]
    if table.precision == "fp16":
        title = "Largest value in each layer. Past the line, a layer stays in FP32."
        values = [math.log10(max(row.largest, 0.1)) for row in layers]
        start, end, line = (
            -1,
            max(5, *(math.ceil(value or 0) for value in values)),
            math.log10(LARGEST / LEAST_HEADROOM),
        )
        ticks = {power: f"{10.0**power:g}" for power in range(start, end + 1, 1 + end // 10)}
    else:
        title = (
            f"PSNR against FP32 with one layer in {table.precision.upper()}. The line is the budget for all together."
        )
        values = [row.sensitivity_db for row in layers]
        line = table.min_psnr_db
        end = int(min(line, *table.sensitivity_db.values()) // 10 * 10)
        start = max(110, end + 40)
        ticks = {level: f"{level} dB" for level in range(start, end - 1, -10)}

    left = 2 * _MARGIN + round(max(font.getlength(row.layer) for row in layers))
    bottom = _TOP + _ROW * len(layers)
    image = Image.new("RGB", (left + _BARS + _NOTES, bottom + _MARGIN), "white")
    draw = ImageDraw.Draw(image)

    def place(value: float) -> float:
        return left + _BARS * max(0.004, (value - start) / (end - start))

    draw.text((_MARGIN, _MARGIN), title, "black", ImageFont.load_default(16))
    for value, label in ticks.items():
        draw.line([(place(value), _TOP - 4), (place(value), bottom)], "#e3e3e3")
        draw.text((place(value), _TOP - 8), label, "#555555", font, anchor="ms")
    for index, (row, length) in enumerate(zip(layers, values, strict=True)):
        middle = _TOP + _ROW * index + _ROW // 2
        draw.text((left - 8, middle), row.layer, "black", font, anchor="rm")
        if length is not None:
            draw.rectangle([left, middle - 5, place(length), middle + 5], _COLOURS[row.precision])
        note = ", ".join(filter(None, [f"{row.precision}, {row.share:.1%} of the work", row.note]))
        draw.text((left + _BARS + _MARGIN, middle), note, "#333333", font, anchor="lm")
    draw.line([(place(line), _TOP - 4), (place(line), bottom)], "#b3261e", 2)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
