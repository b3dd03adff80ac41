"""The one table of families: how each kind of model is fitted and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from nbhelpers import settings as config
from nbhelpers.model.classifier import Classifier
from nbhelpers.model.task import Task
from nbhelpers.model.view import View


@dataclass(frozen=True)
class Family:
    """Its code is named, not imported, so that scores and the linear models never wait for torch.

    fitter: a function from `FitJob` to `Fit`.
    classifier: a `Classifier` class; empty where a run keeps predictions only.
    """

    settings: type[config.Settings]
    fitter: str
    classifier: str = ""

    def fit(self, assignment: Any) -> Any:
        return resolve_name(f"nbhelpers.{self.fitter}")(assignment)

    def load(
        self, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Classifier:
        return resolve_name(f"nbhelpers.{self.classifier}").load(folder, model, view, tasks, machine)


_NEURAL = "networks.train.fit:fit", "networks.model:NeuralModel"
FAMILIES = {
    "bert": Family(config.BertSettings, *_NEURAL),
    "cnn": Family(config.CnnSettings, *_NEURAL),
    "hisan": Family(config.HisanSettings, *_NEURAL),
    "linear": Family(config.LinearSettings, "terms.linear:fit", "terms.linear:LinearModel"),
    "trees": Family(config.TermSettings, "terms.trees:fit", "terms.trees:TreeModel"),
    "autocoder": Family(config.TermSettings, "terms.autocoder:fit", "terms.autocoder:Autocoder"),
    "ensemble": Family(config.EnsembleSettings, "study.ensemble:fit", "study.ensemble:Ensemble"),
    "estimator": Family(config.Settings, "study.estimator:fit"),
    "answers": Family(config.Settings, "study.answers:fit"),
}
