"""Long clinical document classification. Public is what `__all__` names, here and in the modules it lists."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from nbhelpers.analysis.bootstrap import bootstrap_scores
from nbhelpers.analysis.buckets import length_buckets
from nbhelpers.analysis.calibration import cutoff
from nbhelpers.analysis.verdict import verdicts
from nbhelpers.data.cleaning import clean_text
from nbhelpers.data.corpus import Corpus
from nbhelpers.display.report import Report
from nbhelpers.errors import InputError
from nbhelpers.model.explanation import Explanation
from nbhelpers.model.model import Model
from nbhelpers.model.pieces import split_into_pieces
from nbhelpers.networks.rollout import rollout
from nbhelpers.networks.windows import windows
from nbhelpers.study.catalogue import register_model
from nbhelpers.study.folds import Folds
from nbhelpers.study.model_folder import load_model
from nbhelpers.study.overall import mean_scores
from nbhelpers.study.published import Published
from nbhelpers.study.run import Run
from nbhelpers.study.sources import load_corpus
from nbhelpers.study.study import Study

if TYPE_CHECKING:
    from nbhelpers import chapter, layers
    from nbhelpers.display import explorer, plots
    from nbhelpers.registry import desk
    from nbhelpers.registry.audit import audit
    from nbhelpers.registry.batch import code_file
    from nbhelpers.registry.decide import review_reasons
    from nbhelpers.text_classifier import TextClassifier

__all__ = [
    "Corpus",
    "Explanation",
    "Folds",
    "InputError",
    "Model",
    "Published",
    "Report",
    "Run",
    "Study",
    "TextClassifier",
    "audit",
    "bootstrap_scores",
    "chapter",
    "clean_text",
    "code_file",
    "cutoff",
    "desk",
    "explorer",
    "layers",
    "length_buckets",
    "load_corpus",
    "load_model",
    "mean_scores",
    "plots",
    "register_model",
    "review_reasons",
    "rollout",
    "split_into_pieces",
    "verdicts",
    "windows",
]

# These load on first use: some take seconds, and the papers' notebooks need nothing of the registry.
_LAZY = {
    "TextClassifier": "nbhelpers.text_classifier:TextClassifier",
    "audit": "nbhelpers.registry.audit:audit",
    "chapter": "nbhelpers.chapter",
    "code_file": "nbhelpers.registry.batch:code_file",
    "desk": "nbhelpers.registry.desk",
    "explorer": "nbhelpers.display.explorer",
    "layers": "nbhelpers.layers",
    "plots": "nbhelpers.display.plots",
    "review_reasons": "nbhelpers.registry.decide:review_reasons",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'nbhelpers' has no attribute {name!r}")
    return resolve_name(_LAZY[name])


def __dir__() -> list[str]:
    return __all__
