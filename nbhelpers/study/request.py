"""What was asked of `Study.train`: all that makes a run the run it is, within its study."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nbhelpers import settings as config
from nbhelpers.errors import InputError
from nbhelpers.model import hub
from nbhelpers.storage import digest, file_digest
from nbhelpers.study import catalogue
from nbhelpers.study.catalogue import FAMILIES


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
        recipe = catalogue.recipe(model)
        settings = catalogue.resolve(model, preset, changes)
        sources = {"encoder": hub.fingerprint(settings.encoder)} if settings.uses_encoder else {}
        for name, file in settings.files.items():
            if not (path := Path(file).expanduser()).is_file():
                raise InputError(f"Setting {name}: no file {path}. Give a path, 'word2vec' or 'encoder'.")
            sources[name] = file_digest(path)
        if model not in catalogue.BUILT_IN:
            from nbhelpers.networks.heads import head_fingerprint

            sources["head"] = digest([recipe.family, head_fingerprint(recipe.head)])
        return cls(model, recipe.family, tasks, seed, settings, sources)

    @classmethod
    def of_own(cls, name: object, family: str, tasks: list[str], seed: int, answers: Any) -> Self:
        """For an estimator or a table of answers, which is known by what it answers, as JSON."""
        sources = {family: digest(answers)}
        return cls(catalogue.own_name(name), family, tasks, seed, config.Settings(encoder=""), sources)

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> Self:
        family = record["family"]
        settings = FAMILIES[family].settings.of(record["settings"])
        return cls(record["model"], family, record["tasks"], record["seed"], settings, record["sources"])

    def record(self) -> dict[str, Any]:
        return {**vars(self), "settings": self.settings.model_dump(mode="json")}

    @property
    def id(self) -> str:
        """Also the name of the run's folder."""
        settings = config.identity(self.settings) if FAMILIES[self.family].classifier else {}
        identity = [self.model, self.tasks, self.seed, settings | self.sources]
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
