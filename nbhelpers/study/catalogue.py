"""Every model by name, the one table of families, and the settings of one run."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from nbhelpers import settings as config
from nbhelpers.errors import InputError, refuse_unknown, unknown
from nbhelpers.model.classifier import Classifier, Stored
from nbhelpers.model.fit import Fit, FitJob
from nbhelpers.networks.strategies import STRATEGIES, Recipe


@dataclass(frozen=True)
class Family:
    """Its code is named, not imported, so that scores and the linear models never wait for torch.

    fitter: a function from `FitJob` to `Fit`.
    classifier: a `Classifier` class. Both are empty where a run keeps only a user's predictions.
    has_luck: whether another seed gives another model.
    """

    settings: type[config.Settings]
    fitter: str = ""
    classifier: str = ""
    has_luck: bool = False

    def fit(self, job: FitJob) -> Fit:
        return resolve_name(f"nbhelpers.{self.fitter}")(job)

    def load(self, folder: Path, stored: Stored) -> Classifier:
        return resolve_name(f"nbhelpers.{self.classifier}").load(folder, stored)


_NEURAL = "networks.train.fit:fit", "networks.model:NeuralModel"
FAMILIES = {
    "bert": Family(config.BertSettings, *_NEURAL, has_luck=True),
    "cnn": Family(config.CnnSettings, *_NEURAL, has_luck=True),
    "hisan": Family(config.HisanSettings, *_NEURAL, has_luck=True),
    "linear": Family(config.LinearSettings, "terms.linear:fit", "terms.linear:LinearModel"),
    "trees": Family(config.TermSettings, "terms.trees:fit", "terms.trees:TreeModel", has_luck=True),
    "autocoder": Family(
        config.TermSettings, "terms.autocoder:fit", "terms.autocoder:Autocoder", has_luck=True
    ),
    "ensemble": Family(config.EnsembleSettings, "study.ensemble:fit", "study.ensemble:Ensemble"),
    "estimator": Family(config.Settings, has_luck=True),
    "answers": Family(config.Settings),
}

_OTHERS = {
    "tfidf": Recipe("linear"),
    "keywords": Recipe("linear", fixed={"cleaning": "light"}),
    "fragments": Recipe("linear", fixed={"cleaning": "light", "letters": 6, "min_documents": 1}),
    "trees": Recipe("trees", fixed={"cleaning": "light"}),
    "autocoder": Recipe("autocoder", fixed={"cleaning": "light", "min_documents": 3}),
    "ensemble": Recipe("ensemble", fixed={"cleaning": "light"}),
}
CATALOGUE = ChainMap(_OTHERS, STRATEGIES)  # it lists the networks first
BUILT_IN = tuple(CATALOGUE)
BODIES = ("bert", "cnn", "hisan")
SETTING_NAMES = sorted({name for family in FAMILIES.values() for name in family.settings.model_fields})


def recipe(model: str) -> Recipe:
    if not isinstance(model, str) or model not in CATALOGUE:
        raise unknown("model", model, CATALOGUE)
    return CATALOGUE[model]


def register_model(name: str, *, body: str, head: type, loss: Callable[..., Any] | None = None) -> None:
    """Let `study.train` and `load_model` use a head or a loss of your own, for as long as this process lasts.

    Args:
        name: The new model's name.
        body: "bert", "cnn" or "hisan".
        head: A subclass of `nb.layers.Head`, built as `head(width, labels)`. See docs/extending.md.
        loss: `loss(logits, targets, multilabel)`, in place of cross-entropy. Both tensors are (documents,
            labels). It returns a loss for each document or, if `multilabel`, for each document and label.

    Example:
        >>> nb.register_model("my-caml", body="hisan", head=nb.layers.CamlAttention)
    """
    from nbhelpers.networks.heads import Head

    refuse_unknown("body", [body], BODIES)
    if not (isinstance(head, type) and issubclass(head, Head)):
        raise InputError("head must be a subclass of nb.layers.Head: give the class, not an instance of it.")
    if loss is not None and not callable(loss):
        raise InputError("loss must be a function, called as loss(logits, targets, multilabel).")
    STRATEGIES[own_name(name)] = Recipe(body, head, loss=loss)


def own_name(name: object) -> str:
    """A user's name for a model, which must not pass for one of ours in a table or a preset."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 60:
        raise InputError("Give your model a name of at most 60 characters, such as name='my-model'.")
    if name.strip().casefold() in (*BUILT_IN, *FAMILIES, "majority", "all"):
        raise InputError(f"The name {name!r} is taken by the package. Choose another, such as 'my-{name}'.")
    return name.strip()


def check(changes: Mapping[str, Any]) -> None:
    """Refuse a setting that no model takes, or a value that no preset could make right."""
    for family in FAMILIES.values():
        family.settings.check(_given(changes))


def resolve(model: str, preset: config.Preset, changes: Mapping[str, Any]) -> config.Settings:
    """The settings of one run.

    A setting of another family is ignored, so that one call can serve a list of models.
    """
    parts = recipe(model)
    values = {**preset.get("all", {}), **preset.get(parts.family, {}), **parts.fixed}
    values |= {**preset.get(model, {}), **_given(changes)}
    if "cleaning" in parts.fixed:
        values["cleaning"] = parts.fixed["cleaning"]
    if parts.head and values.get("label_titles"):
        from nbhelpers.networks.heads import head_class

        if not hasattr(head_class(parts.head), "aim"):
            del values["label_titles"]  # with no query to aim, it would change only the run's name
    settings = FAMILIES[parts.family].settings.of(values)
    return settings if settings.uses_encoder else settings.of(values | {"encoder": "", "lowercase": None})


def _given(changes: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown("setting", changes, SETTING_NAMES)
    return {name: value for name, value in changes.items() if value is not None}
