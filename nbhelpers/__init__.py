"""Long clinical document classification. Public is what `__all__` names, here and in the modules it lists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbhelpers.analysis.bootstrap import bootstrap_scores, verdicts
from nbhelpers.analysis.buckets import length_buckets
from nbhelpers.analysis.calibration import cutoff
from nbhelpers.coding.audit import audit
from nbhelpers.coding.batch import code_file
from nbhelpers.coding.decide import review_reasons
from nbhelpers.data.cleaning import clean_text
from nbhelpers.data.corpus import Corpus
from nbhelpers.data.sources import load_corpus
from nbhelpers.display.report import Report
from nbhelpers.errors import InputError
from nbhelpers.inference.explanation import Explanation
from nbhelpers.inference.folder import load_model
from nbhelpers.inference.model import Model
from nbhelpers.models.catalogue import register_model
from nbhelpers.models.neural.rollout import rollout
from nbhelpers.models.neural.windows import windows
from nbhelpers.models.pieces import split_into_pieces
from nbhelpers.study.overall import mean_scores
from nbhelpers.study.published import Published
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

if TYPE_CHECKING:
    from nbhelpers import chapter, explorer, layers
    from nbhelpers.coding import desk
    from nbhelpers.display import plots

__all__ = [
    "Corpus",
    "Explanation",
    "InputError",
    "Model",
    "Published",
    "Report",
    "Run",
    "Study",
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

# These take seconds to import, so they load on first use.
_LAZY = {
    "chapter": "nbhelpers.chapter",
    "desk": "nbhelpers.coding.desk",
    "explorer": "nbhelpers.explorer",
    "layers": "nbhelpers.layers",
    "plots": "nbhelpers.display.plots",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'nbhelpers' has no attribute {name!r}")
    return import_module(_LAZY[name])
