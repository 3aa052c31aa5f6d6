"""Runs a bundle's graphs in ONNX Runtime, on the CPU or through CUDA."""

import dataclasses
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np

from demfi.bundle.form import Form, Precision
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import PICTURES, Size, Stage, padded_size, paired
from demfi.runtime import gpus, host
from demfi.runtime.backend import BackendInfo, LastDeblurred, Pass, Pixels, Sharp, StageRun, Window
from demfi.runtime.ort import arena
from demfi.runtime.ort.conversion import DeviceConversion, HostConversion
from demfi.runtime.ort.library import load_library, prints_to_stderr, probe
from demfi.runtime.ort.session import Session, Value, memory_errors
from demfi.runtime.pixels import enlarge_flows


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
        self.takes_yuv = device != "cpu"
        self._conversion: HostConversion | None = None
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
            with prints_to_stderr():
                load_library().preload_dlls()
            self._session("align")  # Only a session shows whether CUDA really starts.

    def run(self, windows: Iterable[Window]) -> Generator[Sharp, None, None]:
        corner: dict[str, Value] = {}
        for window in windows:
            height, width = window.frames[0].shape[:2]
            conversion = self._prepare(self.max_size or padded_size((width, height)))
            with memory_errors():
                features = self._per_frame(window, conversion.pack)
            takes_corner = bool(window.tile and corner)
            features |= self._session("encode", corner=takes_corner).run(features | corner)
            features.pop("frames", None)
            if "corner" in features:
                corner = {"corner": features["corner"]}
            for one in window.passes:
                yield self._synthesize(features, one, window, conversion)
            del features

    def _per_frame(self, window: Window, pack: Callable[[Sequence[Pixels]], Value]) -> dict[str, Value]:
        """What `encode` takes."""
        if "deblur" not in self._bundle.stages:
            return {"frames": pack(window.frames)}
        deblur = self._session("deblur").run
        first = self._deblurred.take(window) or deblur({"frames": pack(window.frames[:3])})
        second = deblur({"frames": pack(window.frames[1:])})
        self._deblurred.keep(window, second)
        return paired(first, second)

    def _synthesize(self, features: dict[str, Value], one: Pass, window: Window, conversion: HostConversion) -> Sharp:
        height, width = window.frames[0].shape[:2]
        values: dict[str, Value] = features | {"t": np.full((1, 1, 1, 1), one.t, np.float32)}
        values |= self._session("align").run(values)
        outputs = self._synthesizer(one.ends).run(values)
        with memory_errors():
            s0, st, s1 = (
                conversion.unpack(outputs[name], window) if one.ends or name == "st" else None for name in PICTURES
            )
            if not one.flows:
                return Sharp(s0, st, s1)
            flows = enlarge_flows(values["flows_t"].numpy(), width=width, height=height, padded=conversion.padded)
            return Sharp(s0, st, s1, flows)

    def run_stage(self, stage: str, inputs: Mapping[str, np.ndarray], *, ends: bool = True) -> StageRun:
        stage = cast(Stage, stage)
        self._prepare(self._bundle.size_for(stage, {name: array.shape for name, array in inputs.items()}))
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
        self._conversion = None
        if used and self.info.device == "cpu":
            arena.release()

    def _prepare(self, size: Size) -> HostConversion:
        """Sessions are made for one size, so that ONNX Runtime folds all that depends on it. Their memory goes too."""
        if size != self._form.size:
            self._form = dataclasses.replace(self._form, size=size)
            self._drop_sessions()
        if self._conversion is None:
            open_session = partial(Session, device=self.info.device, threads=self._threads)
            self._conversion = DeviceConversion(size, open_session) if self.takes_yuv else HostConversion(size)
        return self._conversion

    def _synthesizer(self, ends: bool) -> Session:
        return self._session("synthesize", st_only=not ends and not self.settings.description.ends_are_free)

    def _session(self, stage: Stage, *, st_only: bool = False, corner: bool = False) -> Session:
        form = dataclasses.replace(self._form, st_only=st_only, corner=corner)
        if (stage, form) not in self._sessions:
            self._sessions[stage, form] = Session(
                self._bundle.graph(stage, form).onnx,
                device=self.info.device,
                precision=self.info.precision,
                threads=self._threads,
                reference=self._reference,
            )
        return self._sessions[stage, form]
