"""What was asked of `Study.train`: all that makes a run the run it is, within its study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nbhelpers import settings as config
from nbhelpers.errors import InputError
from nbhelpers.models import hub
from nbhelpers.storage import digest, file_digest


@dataclass(frozen=True)
class Request:
    """`sources` stands for the settings that name files, by contents: a copy elsewhere is the same run."""

    model: str
    tasks: list[str]
    seed: int
    settings: config.Settings
    sources: dict[str, str]

    @classmethod
    def make(
        cls, model: str, tasks: list[str], seed: int, preset: config.Preset, changes: Mapping[str, Any]
    ) -> Self:
        settings = config.resolve(model, preset, changes)
        sources = {"encoder": hub.fingerprint(settings.encoder)} if settings.uses_encoder else {}
        if isinstance(settings, config.WordSettings) and settings.word_vectors not in ("word2vec", "encoder"):
            path = Path(settings.word_vectors).expanduser()
            if not path.is_file():
                raise InputError(
                    f"Setting word_vectors: no file {path}. Give a path, 'word2vec' or 'encoder'."
                )
            sources["word_vectors"] = file_digest(path)
        return cls(model, tasks, seed, settings, sources)

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> Self:
        settings = config.restore(record["model"], record["settings"])
        return cls(record["model"], record["tasks"], record["seed"], settings, record["sources"])

    def record(self) -> dict[str, Any]:
        return {**vars(self), "settings": self.settings.model_dump(mode="json")}

    @property
    def id(self) -> str:
        identity = [self.model, self.tasks, self.seed, config.identity(self.settings) | self.sources]
        return f"{self.model}-{digest(identity)[:10]}"

    def name(self, preset: config.Preset, all_tasks: Sequence[str]) -> str:
        """The model, and whatever sets this run apart from the study's plain run of it."""
        plain = config.identity(config.resolve(self.model, preset, {}))
        plain["encoder"] = config.Settings(encoder=preset["all"]["encoder"]).encoder
        changes = {
            k: v for k, v in config.identity(self.settings).items() if v != plain[k] and v not in ("", None)
        }
        changes |= {key: Path(changes[key]).name for key in self.sources if key in changes}
        changes |= {"members": len(changes["members"])} if "members" in changes else {}
        changes |= {"seed": self.seed} if self.seed else {}
        changes |= {"tasks": "+".join(self.tasks)} if self.tasks != list(all_tasks) else {}
        listed = ", ".join(f"{key}={value}" for key, value in changes.items())
        return f"{self.model} ({listed})" if listed else self.model
