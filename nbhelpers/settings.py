"""Typed settings. Their values come from the defaults here, then a preset, then the caller."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from nbhelpers.errors import InputError, refuse_unknown

_PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = ("smoke", "demo", "cpu", "gpu", "gao-pathology", "gao-mimic", "miller")

# These say how a machine does the work, not what the work is, so they are no part of a run's identity.
MACHINE = {"device", "precision", "tokens_per_pass", "activation_checkpointing", "processes"}

ENCODERS = {
    "bert-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "bert-base": "google-bert/bert-base-uncased",
    "bluebert": "bionlp/bluebert_pubmed_mimic_uncased_L-12_H-768_A-12",
    "bio-clinicalbert": "emilyalsentzer/Bio_ClinicalBERT",
    "biomedbert": "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "modernbert": "answerdotai/ModernBERT-base",
}
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

Count = Annotated[int, Field(ge=1)]
CountOrOff = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
NameOrPath = Annotated[str, BeforeValidator(lambda given: str(given) if isinstance(given, Path) else given)]


def _one_spelling(encoder: object) -> object:
    if not isinstance(encoder, str | Path):
        return encoder
    name = encoder if isinstance(encoder, str) else encoder.as_posix()
    is_folder = os.path.isfile(f"{name}/config.json")  # noqa: PTH113 (it never raises)
    if not is_folder and (isinstance(encoder, str) or short_name(name) in ENCODERS):
        return short_name(name)
    # Marked as a path, a folder that has moved is missed, and never asked of the hub.
    return f"./{name}" if HUB_ID.fullmatch(name) else name


class Settings(BaseModel):
    """What every model takes. docs/settings.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    cleaning: Literal["gao", "light"] = "gao"
    text_rules: Literal[1, 2, 3, 4] = 4
    encoder: Annotated[str, BeforeValidator(_one_spelling)] = "bert-tiny"
    lowercase: bool | None = None
    first_pieces: CountOrOff = 0
    drop_rare_words: bool = False

    @property
    def uses_encoder(self) -> bool:
        return self.first_pieces > 0

    @property
    def files(self) -> dict[str, str]:
        """The settings that name a file, whose contents are then part of a run's identity."""
        return {}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Given or stored values as settings. One that is missing takes its default."""
        cls.check(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"Setting {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> None:
        """Judge each value alone. Rules between two are passed over: a preset may supply the other."""
        try:
            cls.model_validate(values)
        except ValidationError as error:
            if (problem := error.errors()[0])["loc"]:
                name = str(problem["loc"][0])
                raise InputError(f"Setting {name}={values[name]!r}: {problem['msg'].lower()}.") from None


class EnsembleSettings(Settings):
    members: tuple[str, ...] | None = None


class TermSettings(Settings):
    min_documents: Count = 2
    max_terms: Count = 300_000
    letters: CountOrOff = 0


class LinearSettings(TermSettings):
    costs: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    class_weight: Literal["balanced"] | None = None


class NeuralSettings(Settings):
    joint: bool = True
    epochs: Count = 30
    patience: Count = 5
    batch_size: Count = 128
    learning_rate: Positive = 1e-4
    head_learning_rate: Positive | None = None
    schedule: Literal["constant", "linear"] = "constant"
    adam_beta2: Rate = 0.99
    weight_decay: Annotated[float, Field(ge=0)] = 0
    max_gradient_norm: Annotated[float, Field(ge=0)] = 0
    dropout: Rate = 0.1
    label_width: Count = 400
    prior_bias: bool = False
    class_weight: Literal["balanced"] | None = None
    label_titles: bool | Literal["icd-o-3"] = False

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    tokens_per_pass: Count | None = None
    activation_checkpointing: bool = False
    processes: Count = 1

    @property
    def reads_pieces(self) -> bool:
        """Whether the network reads an encoder's pieces, not words."""
        return True

    @property
    def uses_encoder(self) -> bool:
        return self.first_pieces > 0 or self.reads_pieces


class BertSettings(NeuralSettings):
    batch_size: Count = 16
    learning_rate: Positive = 2e-5
    adam_beta2: Rate = 0.999
    label_width: Count = 300
    attention_dropout: Rate = 0.1
    window: CountOrOff | None = None
    overlap: CountOrOff = 0
    max_windows: CountOrOff = 10
    pretrain_epochs: Annotated[float, Field(ge=0)] = 0
    pretrain_learning_rate: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _rate_of_the_encoder(cls, values: Any) -> Any:
        """A preset has a rate for each size of encoder, since BERT-tiny's would wreck BERT-base."""
        rates = values.get("learning_rate")
        if isinstance(rates, dict) and rates.keys() == {"tiny", "small", "base"}:
            size = encoder_size(str(values.get("encoder", "bert-tiny")))
            return {**values, "learning_rate": rates[size]}
        return values

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        window = 510 if self.window is None else self.window
        if window and self.overlap >= window:
            raise ValueError(f"overlap must be from 0 to {window - 1} with a window of {window}")
        return self


class WordSettings(NeuralSettings):
    word_vectors: NameOrPath = "word2vec"
    vector_size: Count = 300
    vector_passes: Count = 10
    vector_scale: Positive = 0.4
    whiten_vectors: bool = False
    min_documents: Count = 5
    max_words: Count = 5000

    @property
    def reads_pieces(self) -> bool:
        return self.word_vectors == "encoder"

    @property
    def files(self) -> dict[str, str]:
        return {} if self.word_vectors in ("word2vec", "encoder") else {"word_vectors": self.word_vectors}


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


Preset = dict[str, dict[str, Any]]


def read_preset(name: str) -> Preset:
    """A preset's tables: `all`, then one a family, then one a model."""
    refuse_unknown("preset", [name], PRESETS)
    return tomllib.loads((_PRESET_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def identity(settings: Settings) -> dict[str, Any]:
    """What makes a run that run. `class_weight` counts only when set, so that older runs keep their ids."""
    values = settings.model_dump(mode="json", exclude=MACHINE)
    return {name: value for name, value in values.items() if (name, value) != ("class_weight", None)}


def encoder_size(encoder: str) -> str:
    """ "tiny", "small" or "base", by its width. One that only the hub could tell of gets the safest."""
    if (name := short_name(encoder)) in ENCODERS:
        return {"bert-tiny": "tiny", "minilm": "small"}.get(name, "base")
    try:
        width = int(json.loads(Path(name, "config.json").expanduser().read_bytes())["hidden_size"])
    except (OSError, ValueError, LookupError, TypeError):  # loading it says what is wrong with a folder
        return "base"
    if width <= 256:
        return "tiny"
    return "small" if width <= 512 else "base"


def short_name(encoder: str) -> str:
    """One spelling for each known encoder, so that its hub id and its short name give the same run."""
    spelling = encoder.casefold().replace("_", "-")
    return next((short for short, hub in ENCODERS.items() if spelling == short or encoder == hub), encoder)
