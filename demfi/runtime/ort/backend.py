"""Runs a bundle's graphs in ONNX Runtime, on the CPU or through CUDA."""

import dataclasses
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from demfi.bundle.form import Form, PixelLayout, Precision
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import PICTURES, Size, Stage, padded_size, paired
from demfi.runtime import gpus, host
from demfi.runtime.backend import BackendInfo, LastDeblurred, NotFinite, Pass, Sharp, StageRun, Window
from demfi.runtime.ort import arena
from demfi.runtime.ort.checksum import CHECKSUM
from demfi.runtime.ort.library import load_library, probe
from demfi.runtime.ort.session import Session, Value, memory_errors
from demfi.runtime.pixels import enlarge_flows, pack, stack, unpack


class OrtBackend:
    tensor_device: str | None = None

    def __init__(
        self,
        bundle: Bundle,
        *,
        device: str = "cpu",
        precision: Precision | None = None,
        threads: int | None = None,
        reference: bool = False,
    ) -> None:
        """A `reference` is slow and plain: see `Session`."""
        probe(device)
        self._bundle = bundle
        self._threads = threads or host.cpu_count()
        self._reference = reference
        tuned = device == "cpu" and not reference
        self._form = Form(precision=precision or bundle.precision, target="cpu" if tuned else "any")
        self._sessions: dict[tuple[Stage, Form], Session] = {}
        self._deblurred = LastDeblurred[dict[str, Value]]()
        self.settings = bundle.settings
        self.max_size = bundle.size
        self.converts_pixels = device != "cpu"
        """Whether the graphs take and give 8-bit frames as they are, so that a quarter of the bytes cross the bus."""
        self.info = BackendInfo(
            backend="onnxruntime",
            device=device,
            precision=precision or bundle.precision,
            boosts=bundle.boosts,
            model_hash=bundle.weights_sha256,
        )
        for stage in bundle.stages.values():
            bundle.read(stage.file)  # A damaged bundle is reported now, before any work starts.
        if device != "cpu":
            load_library().preload_dlls()
            self._session("align")  # Only a session shows whether CUDA really starts.

    def run(self, windows: Iterable[Window]) -> Generator[Sharp, None, None]:
        corner: dict[str, Value] = {}
        for window in windows:
            height, width = window.frames[0].shape[:2]
            size = self.max_size or padded_size((width, height))
            narrow = self.converts_pixels and window.dtype == window.frames[0].dtype == np.uint8
            self._prepare(size, "uint8" if narrow else "planar")
            features = self._per_frame(window)
            takes_corner = bool(window.tile and corner)
            features |= self._session("encode", corner=takes_corner).run(features | corner)
            features.pop("frames", None)
            if "corner" in features:
                corner = {"corner": features["corner"]}
            for one in window.passes:
                yield self._synthesize(features, one, window)
            del features

    def _per_frame(self, window: Window) -> dict[str, Value]:
        """What `encode` takes."""
        if "deblur" not in self._bundle.stages:
            return self._packed(window.frames)
        deblur = self._session("deblur").run
        first = self._deblurred.take(window) or deblur(self._packed(window.frames[:3]))
        second = deblur(self._packed(window.frames[1:]))
        self._deblurred.keep(window, second)
        return paired(first, second)

    def _packed(self, frames: Sequence[np.ndarray]) -> dict[str, Value]:
        assert self._form.size is not None
        with memory_errors():
            return {"frames": (stack if self._form.pixels == "uint8" else pack)(frames, self._form.size)}

    def _synthesize(self, features: dict[str, Value], one: Pass, window: Window) -> Sharp:
        height, width = window.frames[0].shape[:2]
        values: dict[str, Value] = features | {"t": np.full((1, 1, 1, 1), one.t, np.float32)}
        values |= self._session("align").run(values)
        outputs = self._synthesizer(one.ends).run(values, to_host=(*PICTURES, CHECKSUM))
        if CHECKSUM in outputs and not np.isfinite(outputs[CHECKSUM].numpy()):
            raise NotFinite

        def frame(name: str) -> np.ndarray:
            picture = outputs[name].numpy()
            if picture.dtype == np.uint8:
                return picture[0, :height, :width].copy()
            return unpack(picture, width=width, height=height, dtype=window.dtype)

        with memory_errors():
            sharp = Sharp(*map(frame, PICTURES)) if one.ends else Sharp(None, frame("st"), None)
            if not one.flows:
                return sharp
            padded = self.max_size or padded_size((width, height))
            return sharp._replace(
                flows=enlarge_flows(values["flows_t"].numpy(), width=width, height=height, padded=padded)
            )

    def run_stage(self, stage: str, inputs: Mapping[str, np.ndarray], *, ends: bool = True) -> StageRun:
        stage = cast(Stage, stage)
        self._prepare(self._bundle.size_for(stage, {name: array.shape for name, array in inputs.items()}), "planar")
        session = self._synthesizer(ends) if stage == "synthesize" else self._session(stage)
        with memory_errors():
            values = {name: session.upload(name, inputs[name]) for name in session.inputs}
        start = time.perf_counter()
        outputs = session.run(values)
        seconds = time.perf_counter() - start
        return StageRun({name: value.numpy().astype(np.float32) for name, value in outputs.items()}, seconds)

    def free_memory(self) -> int:
        self._drop_sessions()  # They do not tell how much they hold.
        return host.free_memory() if self.info.device == "cpu" else gpus.free_memory(self.info.device)

    def close(self) -> None:
        self._drop_sessions()

    def _drop_sessions(self) -> None:
        used = bool(self._sessions)
        self._sessions.clear()
        self._deblurred.clear()
        if used and self.info.device == "cpu":
            arena.release()

    def _prepare(self, size: Size, pixels: PixelLayout) -> None:
        """Sessions are made for one size, so that ONNX Runtime folds all that depends on it. Their memory goes too."""
        form = dataclasses.replace(self._form, size=size, pixels=pixels)
        if form != self._form:
            self._form = form
            self._drop_sessions()

    def _synthesizer(self, ends: bool) -> Session:
        return self._session("synthesize", st_only=not ends and not self.settings.description.ends_are_free)

    def _session(self, stage: Stage, *, st_only: bool = False, corner: bool = False) -> Session:
        form = dataclasses.replace(self._form, st_only=st_only, corner=corner)
        if (stage, form) not in self._sessions:
            self._sessions[stage, form] = Session(
                self._bundle.graph(stage, form),
                device=self.info.device,
                precision=self.info.precision,
                threads=self._threads,
                reference=self._reference,
            )
        return self._sessions[stage, form]
