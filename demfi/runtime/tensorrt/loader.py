"""Finds the engines for a frame size: in the bundle, in the cache, or by building them."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from demfi.bundle.form import Precision, Sampling
from demfi.bundle.gpu_files import Profile
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import Size
from demfi.runtime.cuda.driver import Driver
from demfi.runtime.tensorrt.build import build_plan
from demfi.runtime.tensorrt.cache import load_or_build
from demfi.runtime.tensorrt.engine import Engine
from demfi.runtime.tensorrt.library import Library, TensorRTError
from demfi.runtime.tensorrt.spec import ANY_SIZE, EngineSpec, engine_specs_for

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EngineLoader:
    bundle: Bundle
    precision: Precision
    sampling: Sampling | None
    library: Library
    driver: Driver

    def load(self, size: Size, owner: ExitStack) -> dict[str, Engine]:
        """Every engine of the bundle, by name. They close with `owner`."""
        fixed = self._recipes(Profile.fixed(size))
        if self.bundle.engines:
            if engines := self._from_bundle(fixed, size, owner):
                return engines
            any_size = self.bundle.size is None and ANY_SIZE.covers(size)
            if any_size and (engines := self._from_bundle(self._recipes(ANY_SIZE), size, owner)):
                return engines
            log.info("the bundle's engines are for another size, precision, GPU or TensorRT; using the cache instead")
        return {
            spec.name: load_or_build(
                spec.key,
                load=partial(self._open, spec, size, owner),
                build=partial(build_plan, spec, self.library),
            )
            for spec in fixed
        }

    def _recipes(self, profile: Profile) -> list[EngineSpec]:
        return engine_specs_for(
            self.bundle,
            profile=profile,
            library=self.library,
            gpu=self.driver.gpu,
            precision=self.precision,
            sampling=self.sampling,
        )

    def _from_bundle(self, engine_specs: list[EngineSpec], size: Size, owner: ExitStack) -> dict[str, Engine]:
        """All of them, or none."""
        engines = {}
        with ExitStack() as attempt:
            for spec in engine_specs:
                if (plan := self.bundle.engine(spec.key)) is None:
                    return {}
                try:
                    engines[spec.name] = self._open(spec, size, attempt, plan)
                except TensorRTError as error:
                    log.debug("%s", error)
                    return {}
            owner.enter_context(attempt.pop_all())
        return engines

    def _open(self, spec: EngineSpec, size: Size, owner: ExitStack, plan: bytes) -> Engine:
        engine = Engine(plan=plan, spec=spec, size=size, library=self.library, driver=self.driver)
        owner.callback(engine.close)
        return engine
