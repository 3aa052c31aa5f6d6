"""Finds the engines for a frame size: in the bundle, in the cache, or by building them."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import Size
from demfi.runtime.cuda.driver import Driver
from demfi.runtime.tensorrt.build import build_plan
from demfi.runtime.tensorrt.cache import load_or_build
from demfi.runtime.tensorrt.engine import Engine
from demfi.runtime.tensorrt.library import Library, TensorRTError
from demfi.runtime.tensorrt.recipe import ANY_SIZE, Profile, Recipe, recipes_for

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
            recipe.name: load_or_build(
                recipe.key,
                load=partial(self._open, recipe, size, owner),
                build=partial(build_plan, recipe, self.library),
            )
            for recipe in fixed
        }

    def _recipes(self, profile: Profile) -> list[Recipe]:
        return recipes_for(
            self.bundle,
            profile=profile,
            library=self.library,
            gpu=self.driver.gpu,
            precision=self.precision,
            sampling=self.sampling,
        )

    def _from_bundle(self, recipes: list[Recipe], size: Size, owner: ExitStack) -> dict[str, Engine]:
        """All of them, or none."""
        engines = {}
        with ExitStack() as attempt:
            for recipe in recipes:
                if (plan := self.bundle.engine(recipe.key)) is None:
                    return {}
                try:
                    engines[recipe.name] = self._open(recipe, size, attempt, plan)
                except TensorRTError as error:
                    log.debug("%s", error)
                    return {}
            owner.enter_context(attempt.pop_all())
        return engines

    def _open(self, recipe: Recipe, size: Size, owner: ExitStack, plan: bytes) -> Engine:
        engine = Engine(plan=plan, recipe=recipe, size=size, library=self.library, driver=self.driver)
        owner.callback(engine.close)
        return engine
