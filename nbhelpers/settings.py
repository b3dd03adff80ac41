"""Typed settings. Their values come from the defaults here, then a preset, then the caller."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from nbhelpers.errors import InputError, unknown
from nbhelpers.models.catalogue import recipe, short_name

_PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = ("smoke", "demo", "cpu", "gpu", "gao-pathology", "gao-mimic", "miller")

# These say how a machine does the work, not what the work is, so they are no part of a run's identity.
MACHINE = {"device", "precision", "tokens_per_pass", "activation_checkpointing", "processes"}

Count = Annotated[int, Field(ge=1)]
CountOrOff = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """What every model takes. docs/settings.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    cleaning: Literal["gao", "light"] = "gao"
    encoder: str = "bert-tiny"
    lowercase: bool | None = None
    first_pieces: CountOrOff = 0
    drop_rare_words: bool = False

    @field_validator("encoder", mode="before")
    @classmethod
    def _one_spelling(cls, encoder: object) -> object:
        return short_name(os.fspath(encoder)) if isinstance(encoder, str | Path) else encoder

    @property
    def uses_encoder(self) -> bool:
        return self.first_pieces > 0


class EnsembleSettings(Settings):
    members: tuple[str, ...] | None = None


class TermSettings(Settings):
    min_documents: Count = 2
    max_terms: Count = 300_000
    letters: CountOrOff = 0


class LinearSettings(TermSettings):
    costs: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None


class NeuralSettings(Settings):
    joint: bool = True
    epochs: Count = 30
    patience: Count = 5
    batch_size: Count = 128
    learning_rate: Positive = 1e-4
    head_learning_rate: Positive | None = None
    schedule: Literal["constant", "linear"] = "constant"
    adam_beta2: Rate = 0.99
    max_gradient_norm: Annotated[float, Field(ge=0)] = 0
    dropout: Rate = 0.1
    label_width: Count = 400
    prior_bias: bool = False

    device: Literal["auto", "cpu"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    tokens_per_pass: Count | None = None
    activation_checkpointing: bool = False
    processes: Count = 1


class BertSettings(NeuralSettings):
    batch_size: Count = 16
    learning_rate: Positive = 2e-5
    adam_beta2: Rate = 0.999
    label_width: Count = 300
    attention_dropout: Rate = 0.1
    window: CountOrOff | None = None
    overlap: CountOrOff = 0
    max_windows: CountOrOff = 10

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        window = 510 if self.window is None else self.window
        if window and self.overlap >= window:
            raise ValueError(f"overlap must be from 0 to {window - 1} with a window of {window}")
        return self

    @property
    def uses_encoder(self) -> bool:
        return True


class WordSettings(NeuralSettings):
    word_vectors: str = "word2vec"
    vector_size: Count = 300
    vector_passes: Count = 10
    vector_scale: Positive = 0.4
    min_documents: Count = 5
    max_words: Count = 5000

    @field_validator("word_vectors", mode="before")
    @classmethod
    def _path_as_text(cls, source: object) -> object:
        return os.fspath(source) if isinstance(source, Path) else source

    @property
    def uses_encoder(self) -> bool:
        return self.first_pieces > 0 or self.word_vectors == "encoder"


class CnnSettings(WordSettings):
    filters: Count = 300
    dropout: Rate = 0.5


class HisanSettings(WordSettings):
    attention_size: Count = 512
    attention_heads: Count = 8
    line_words: Count = 10

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.attention_size % self.attention_heads:
            raise ValueError(f"attention_size must be a multiple of attention_heads ({self.attention_heads})")
        return self


FAMILIES: dict[str, type[Settings]] = {
    "bert": BertSettings,
    "cnn": CnnSettings,
    "hisan": HisanSettings,
    "linear": LinearSettings,
    "trees": TermSettings,
    "ensemble": EnsembleSettings,
}
NAMES = sorted({name for family in FAMILIES.values() for name in family.model_fields})

Preset = dict[str, dict[str, Any]]


def read_preset(name: str) -> Preset:
    """A preset's tables: `all`, then one a family, then one a model."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return tomllib.loads((_PRESET_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def check(changes: Mapping[str, Any]) -> None:
    """Refuse a name that no model takes, or a value that no preset could make right."""
    for family in FAMILIES.values():
        _validate(family, _given(changes), alone=True)


def resolve(model: str, preset: Preset, changes: Mapping[str, Any]) -> Settings:
    """The settings of one run.

    A setting of another family is ignored, so that one call can serve a list of models.
    """
    parts = recipe(model)
    values = {**preset.get("all", {}), **preset.get(parts.family, {}), **parts.fixed}
    values |= {**preset.get(model, {}), **_given(changes)}
    if "cleaning" in parts.fixed:
        values["cleaning"] = parts.fixed["cleaning"]
    settings = restore(model, values)
    return settings if settings.uses_encoder else restore(model, values | {"encoder": "", "lowercase": None})


def restore(model: str, values: Mapping[str, Any]) -> Settings:
    """Stored values as settings. One that a later release adds takes its default."""
    settings = _validate(FAMILIES[recipe(model).family], values)
    assert settings is not None
    return settings


def identity(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=MACHINE)


def _given(changes: Mapping[str, Any]) -> dict[str, Any]:
    for name in changes:
        if name not in NAMES:
            raise unknown("setting", name, NAMES)
    return {name: value for name, value in changes.items() if value is not None}


def _validate(family: type[Settings], values: Mapping[str, Any], alone: bool = False) -> Settings | None:
    """With `alone`, rules between two settings are passed over: the preset may supply the other."""
    try:
        return family.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"]:
            name = str(problem["loc"][0])
            raise InputError(f"Setting {name}={values[name]!r}: {problem['msg'].lower()}.") from None
        if alone:
            return None
        raise InputError(f"Setting {problem['msg'].removeprefix('Value error, ')}.") from None
