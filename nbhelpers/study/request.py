"""What was asked of `Study.train`: all that makes a run the run it is, within its study."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Self

import joblib

from nbhelpers import settings as config
from nbhelpers.errors import InputError
from nbhelpers.models import catalogue, hub
from nbhelpers.models.family import FAMILIES
from nbhelpers.storage import digest, file_digest

_LIBRARIES = ("sklearn", "torch", "nbhelpers")  # their classes go by name, or an upgrade would retrain all
_NOT_CODE = ("__module__", "__doc__", "__firstlineno__")
_PLAIN = str | int | float | tuple


@dataclass(frozen=True)
class Request:
    """`sources` stands for files, and for the user's code or answers, by contents: a copy is the same run."""

    model: str
    family: str
    tasks: list[str]
    seed: int
    settings: config.Settings
    sources: dict[str, str]

    @classmethod
    def make(
        cls, model: str, tasks: list[str], seed: int, preset: config.Preset, changes: Mapping[str, Any]
    ) -> Self:
        recipe, settings = catalogue.recipe(model), catalogue.resolve(model, preset, changes)
        sources = {"encoder": hub.fingerprint(settings.encoder)} if settings.uses_encoder else {}
        for name, file in settings.files.items():
            if not (path := Path(file).expanduser()).is_file():
                raise InputError(f"Setting {name}: no file {path}. Give a path, 'word2vec' or 'encoder'.")
            sources[name] = file_digest(path)
        if model not in catalogue.BUILT_IN:
            sources["head"] = digest([recipe.family, _described(recipe.head)])
        return cls(model, recipe.family, tasks, seed, settings, sources)

    @classmethod
    def of_own(cls, name: object, family: str, tasks: list[str], seed: int, own: Any) -> Self:
        """For an estimator or a table of answers."""
        sources = {family: digest(_described(own))}
        return cls(catalogue.own_name(name), family, tasks, seed, config.Settings(encoder=""), sources)

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> Self:
        family = record.get("family") or catalogue.recipe(record["model"]).family  # format 1 has none
        settings = FAMILIES[family].settings.of(record["settings"])
        return cls(record["model"], family, record["tasks"], record["seed"], settings, record["sources"])

    def record(self) -> dict[str, Any]:
        return {**vars(self), "settings": self.settings.model_dump(mode="json")}

    @property
    def id(self) -> str:
        """Also the name of the run's folder."""
        identity = [self.model, self.tasks, self.seed, config.identity(self.settings) | self.sources]
        return f"{re.sub('[^A-Za-z0-9]+', '-', self.model).strip('-') or 'own'}-{digest(identity)[:10]}"

    def name(self, preset: config.Preset, all_tasks: Sequence[str]) -> str:
        """The model, and whatever sets this run apart from the study's plain run of it."""
        changes = self._changes(preset) if FAMILIES[self.family].classifier else {}
        changes |= {"seed": self.seed} if self.seed else {}
        changes |= {"tasks": "+".join(self.tasks)} if self.tasks != list(all_tasks) else {}
        listed = ", ".join(f"{key}={value}" for key, value in changes.items())
        return f"{self.model} ({listed})" if listed else self.model

    def _changes(self, preset: config.Preset) -> dict[str, Any]:
        plain = config.identity(catalogue.resolve(self.model, preset, {}))
        plain["encoder"] = config.Settings(encoder=preset["all"]["encoder"]).encoder
        changes = {
            k: v for k, v in config.identity(self.settings).items() if v != plain[k] and v not in ("", None)
        }
        changes |= {key: Path(changes[key]).name for key in self.sources if key in changes}
        return changes | ({"members": len(changes["members"])} if "members" in changes else {})


def _described(value: Any) -> Any:
    """A user's class, estimator or data as JSON that changes when its code or parameters do.

    Code goes by its instructions, since a class typed into a notebook has no source file.
    """
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _described(value.co_consts)]
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        plain = [each for each in enclosed if isinstance(each, _PLAIN)]
        return _described([value.__code__, value.__defaults__, value.__kwdefaults__, plain])
    if isinstance(value, type):
        own = [kind for kind in value.__mro__ if kind.__module__.partition(".")[0] not in _LIBRARIES]
        parts = [each for kind in own for name, each in vars(kind).items() if name not in _NOT_CODE]
        parts = [getattr(each, "__func__", each) for each in parts]  # static and class methods
        return _described([value.__name__, [p for p in parts if isinstance(p, FunctionType | _PLAIN)]])
    if hasattr(value, "get_params"):
        return _described([type(value), value.get_params(deep=False)])
    return joblib.hash(value)
