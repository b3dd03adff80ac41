"""What was asked of `Study.train`: all that makes a run the run it is, within its study."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from nbhelpers import settings as config
from nbhelpers.errors import InputError
from nbhelpers.model import hub
from nbhelpers.model.task import Task
from nbhelpers.storage import digest, file_digest
from nbhelpers.study import catalogue
from nbhelpers.study.catalogue import FAMILIES


@dataclass(frozen=True)
class Request:
    """`sources` stands for files, and for the user's code or answers, by contents: a copy is the same run.

    version: rises when a method is trained again, or gives other answers, with a seed that it has had.
    has_luck: said of an estimator or outside answers. None leaves it to the family.
    """

    model: str
    family: str
    tasks: list[str]
    seed: int
    settings: config.Settings
    sources: dict[str, str]
    version: int = 1
    has_luck: bool | None = None

    @classmethod
    def make(
        cls, model: str, tasks: list[Task], seed: int, preset: config.Preset, changes: Mapping[str, Any]
    ) -> Self:
        recipe = catalogue.recipe(model)
        settings = catalogue.resolve(model, preset, changes)
        sources = {"encoder": hub.fingerprint(settings.encoder)} if settings.uses_encoder else {}
        for name, file in settings.files.items():
            if not (path := Path(file).expanduser()).is_file():
                raise InputError(f"Setting {name}: no file {path}. Give a path, 'word2vec' or 'encoder'.")
            sources[name] = file_digest(path)
        if model not in catalogue.BUILT_IN:
            from nbhelpers.networks.fingerprints import head_fingerprint, loss_fingerprint

            sources["head"] = digest([recipe.family, head_fingerprint(recipe.head)])
            if recipe.loss:
                sources["loss"] = digest([loss_fingerprint(recipe.loss, task) for task in tasks])
        return cls(model, recipe.family, [task.name for task in tasks], seed, settings, sources)

    @classmethod
    def of_own(cls, name: str, family: str, tasks: list[str], seed: int, answers: Any, luck: bool) -> Self:
        """For an estimator or a table of answers, which is known by what it answers, as JSON."""
        sources = {family: digest(answers)}
        return cls(name, family, tasks, seed, config.Settings(encoder=""), sources, has_luck=luck)

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "settings": FAMILIES[record["family"]].settings.of(record["settings"])})

    def record(self) -> dict[str, Any]:
        return {**vars(self), "settings": self.settings.model_dump(mode="json")}

    @property
    def id(self) -> str:
        """Also the name of the run's folder."""
        identity = [self.model, self.tasks, self.seed, self.sources]
        if FAMILIES[self.family].classifier:
            identity[-1] = config.identity(self.settings) | self.sources
            identity += [self.version] if self.version > 1 else []
        return f"{re.sub('[^A-Za-z0-9]+', '-', self.model).strip('-') or 'own'}-{digest(identity)[:10]}"

    @property
    def method_id(self) -> str:
        """The same for every seed of one method. Outside answers differ by seed, so their name stands."""
        sources = self.sources if FAMILIES[self.family].classifier else {"version": str(self.version)}
        return replace(self, seed=0, sources=sources).id

    def among(self, finished: Sequence["Request"], *, again: bool) -> "Request":
        """This request in its newest finished version or else, as with `again`, in the version to train."""
        relatives = [each for each in finished if replace(each, version=1).method_id == self.method_id]
        same = [each.version for each in relatives if replace(each, version=1).id == self.id]
        if same and not again:
            return replace(self, version=max(same))
        newest = max([1, *(each.version for each in relatives)])
        taken = any((each.version, each.seed) == (newest, self.seed) for each in relatives)
        return replace(self, version=newest + 1 if taken else newest)

    def name(self, preset: config.Preset, all_tasks: Sequence[str], given: str | None = None) -> str:
        """The model and whatever sets this run apart from its plain run. A `given` name stands for both."""
        changes = self._changes(preset) if FAMILIES[self.family].classifier and not given else {}
        changes |= {"version": self.version} if self.version > 1 else {}
        changes |= {"seed": self.seed} if self.seed else {}
        changes |= {"tasks": "+".join(self.tasks)} if self.tasks != list(all_tasks) and not given else {}
        listed = ", ".join(f"{key}={value}" for key, value in changes.items())
        return f"{given or self.model} ({listed})" if listed else given or self.model

    def _changes(self, preset: config.Preset) -> dict[str, Any]:
        plain = config.identity(catalogue.resolve(self.model, preset, {}))
        plain["encoder"] = config.Settings(encoder=preset["all"]["encoder"]).encoder
        own = config.identity(self.settings)
        changes = {key: value for key, value in own.items() if value not in (plain.get(key), "", None)}
        changes |= {key: Path(changes[key]).name for key in self.sources if key in changes}
        return changes | ({"members": len(changes["members"])} if "members" in changes else {})
