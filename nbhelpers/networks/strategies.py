"""The networks by name: a body, a head, and which part of a long document it reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Recipe:
    """A model's parts.

    head: the name of a class in heads.py, or a class that the user registered.
    fixed: the settings that make it that model, whatever the preset says.
    loss: the user's own, in place of cross-entropy.
    """

    family: str
    head: str | type = ""
    keep: Literal["all", "first", "last", "first-last"] = "all"
    fixed: dict[str, Any] = field(default_factory=dict)
    loss: Callable[..., Any] | None = None


# `register_model` adds a user's own.
STRATEGIES = {
    "bert-first": Recipe("bert", "MeanPool", keep="first"),
    "bert-last": Recipe("bert", "MeanPool", keep="last"),
    "bert-first-last": Recipe("bert", "MeanPool", keep="first-last"),
    "bert-max-pool": Recipe("bert", "MaxPool"),
    "bert-mean-pool": Recipe("bert", "MeanPool"),
    "bert-target-attention": Recipe("bert", "TargetAttention"),
    "bert-multilabel-attention": Recipe("bert", "LabelAttention"),
    "bert-long": Recipe("bert", "MeanPool", keep="first", fixed={"window": 0}),
    "plm-icd": Recipe("bert", "PlmIcdAttention", fixed={"window": 126, "max_windows": 40}),
    "cnn": Recipe("cnn", "MeanPool"),
    "cnn-ml": Recipe("cnn", "LabelAttention"),
    "caml": Recipe("cnn", "CamlAttention"),
    "hisan": Recipe("hisan", "MeanPool"),
    "hisan-ml": Recipe("hisan", "LabelAttention"),
}
