"""Draws a comparison's worst frame."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from demfi.files import atomic_path
from demfi.runtime.parity.verdict import Verdict
from demfi.runtime.pixels import PEAKS

LABEL_PX = 18
MIN_PANEL_PX = 320
HEAT = np.array([[0, 0, 0], [90, 20, 130], [230, 70, 40], [255, 210, 40], [255, 255, 255]])


def save_error_image(report: Verdict, path: Path) -> None:
    """The reference, the backend's frame and their difference, with the worst region outlined."""
    pictures, worst = report.comparison.worst_pictures, report.comparison.worst_frame
    assert pictures is not None
    # A fixed scale, so that a passing frame is dark and two images can be compared.
    white = 4 * 10 ** (-report.limits.picture_db / 20)
    level = np.sqrt(pictures.error.max(axis=2) / white)
    heat = np.stack([np.interp(level, np.linspace(0, 1, len(HEAT)), channel) for channel in HEAT.T], axis=2)
    panels = {
        f"reference: {worst.name} at t = {worst.t:g}, {worst.sample}": pictures.expected * 255,
        f"backend: {worst.psnr_db:.1f} dB": np.nan_to_num(pictures.actual) * (255 / PEAKS[pictures.actual.dtype]),
        f"error: white is {255 * white:.2g} of 255 levels": heat,
    }
    zoom = -(-MIN_PANEL_PX // heat.shape[1])
    height, width = (zoom * side for side in heat.shape[:2])
    step = (0, height + LABEL_PX) if width > 2 * height else (width, 0)
    sheet = Image.new("RGB", (width + 2 * step[0], height + LABEL_PX + 2 * step[1]))
    draw, region = ImageDraw.Draw(sheet), worst.worst_region
    for index, (label, values) in enumerate(panels.items()):
        left, top = index * step[0], index * step[1] + LABEL_PX
        panel = Image.fromarray(np.rint(values).astype(np.uint8)).resize((width, height), Image.Resampling.NEAREST)
        sheet.paste(panel, (left, top))
        draw.text((left + 4, top - LABEL_PX + 3), label)
        x, y = left + zoom * region.x, top + zoom * region.y
        draw.rectangle((x, y, x + zoom * region.width - 1, y + zoom * region.height - 1), outline="cyan")
    with atomic_path(path) as scratch:
        sheet.save(scratch, "PNG")
