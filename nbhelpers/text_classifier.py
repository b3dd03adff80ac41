"""Any of our models as a scikit-learn classifier: a study's own training, on texts that stay in memory."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted

from nbhelpers.data.copies import linked_patients, text_hashes
from nbhelpers.errors import InputError
from nbhelpers.model.cache import Cache
from nbhelpers.model.explanation import Explanation
from nbhelpers.model.study_data import StudyData
from nbhelpers.settings import read_preset
from nbhelpers.storage import StrPath
from nbhelpers.study.catalogue import BUILT_IN, SETTING_NAMES, STRATEGIES
from nbhelpers.study.ensemble import choose_members
from nbhelpers.study.model_folder import export_model, load_model, save_model
from nbhelpers.study.request import Request
from nbhelpers.study.run import Run
from nbhelpers.study.trainer import Trainer

TASK = "label"


class TextClassifier(ClassifierMixin, BaseEstimator):
    """One of our models, as a scikit-learn classifier of raw texts.

    Attributes:
        classes_: The labels or, if `y` was an indicator matrix, the numbers of its columns.
        model_: The trained `nb.Model`. Its one task is called "label".

    Args:
        model: A model's name. An "ensemble" needs `members`, a list of models' names.
        preset: The models' sizes and training settings: see docs/settings.md.
        val_share: The share of the texts on which epochs, costs and thresholds are chosen.
        random_state: Decides that share, and seeds the training.
        **settings: In place of the preset's. Each is a parameter, which `GridSearchCV` can vary.

    Example:
        >>> reports = study.documents
        >>> classifier = nb.TextClassifier("keywords").fit(reports["text"], reports["site"])
        >>> labels = classifier.predict(["Left breast: ductal carcinoma."])
    """

    def __init__(
        self,
        model: str = "keywords",
        *,
        preset: str = "cpu",
        val_share: float = 0.15,
        random_state: Any = 0,
        **settings: Any,
    ) -> None:
        self.model = model
        self.preset = preset
        self.val_share = val_share
        self.random_state = random_state
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> Self:
        settings = {name: params.pop(name) for name in {*SETTING_NAMES, *self._settings} & params.keys()}
        self._settings = self._settings | settings
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on the texts, with a share of them kept for val.

        Args:
            X: Raw texts.
            y: A label of any type for each, or a 0/1 matrix (texts, labels) for a multilabel task.
            groups: Each text's patient. A patient's texts, and equal texts, stay on one side of the split.

        Example:
            >>> classifier.fit(reports["text"], reports["site"], groups=reports["patient"])
        """
        texts = _texts(X)
        check_consistent_length(texts, y, groups)
        if self._settings.get("processes") not in (None, 1):
            raise InputError("Several processes need the texts on disk. Use a study, or processes=1.")
        multilabel = is_multilabel(y)
        classes, names, labels = _label_sets(y) if multilabel else _single_labels(y)
        patients = np.arange(len(texts)) if groups is None else pd.factorize(column_or_1d(groups))[0]
        documents = pd.DataFrame({"id": range(len(texts)), "patient": patients, "text": texts, TASK: labels})
        random = check_random_state(self.random_state)
        documents["split"] = np.where(_in_val(documents, self.val_share, random), "val", "train")
        with TemporaryDirectory() as folder:
            kinds: Any = {TASK: "multi" if multilabel else "single"}
            data = _InMemory(Path(folder), documents, kinds, None, np.zeros(len(texts), bool))
            run = self._train(self.model, data, random.randint(2**31))
            self.model_ = load_model(run.path, **self._machine())
        self.classes_, self._names = classes, names
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probabilities (texts, labels), in the order of `classes_`.

        Args:
            X: Raw texts.

        Example:
            >>> classifier.predict_proba(["Left breast: ductal carcinoma."])
        """
        check_is_fitted(self)
        found = self.model_.predict_proba(_texts(X))[TASK]
        return found.reindex(columns=self._names, fill_value=0).to_numpy(np.float32)

    def predict(self, X: Any) -> np.ndarray:
        """Give each text's label or, for a multilabel task, a 0/1 matrix by the threshold that val chose.

        Args:
            X: Raw texts.

        Example:
            >>> classifier.predict(["Left breast: ductal carcinoma."])
        """
        probabilities, task = self.predict_proba(X), self.model_.specs[TASK]
        if task.multilabel:
            return (probabilities >= task.threshold).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def explain(self, text: str, *, label: Any = None, **options: Any) -> Explanation:
        """Weigh each word's part in a label.

        Args:
            text: One raw text.
            label: One of `classes_`; by default the likeliest.
            **options: `method` and `layer`, as `Model.explain` takes them.

        Example:
            >>> classifier.explain("Left breast: ductal carcinoma.")
        """
        check_is_fitted(self)
        name = dict(zip(self.classes_, self._names, strict=True)).get(label, label)
        return self.model_.explain(text, label=name, **options)

    def export(self, path: StrPath) -> Path:
        """Write the model to a folder that `nb.load_model` opens. There its labels are text.

        Args:
            path: A new or empty folder.

        Example:
            >>> classifier.export("models/classifier")
        """
        check_is_fitted(self)
        return export_model(self.model_, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        tags.input_tags.two_d_array = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds an exported folder's bytes, and any registration, which another process lacks."""
        state = dict(super().__getstate__())
        used = {self.model, *(self._settings.get("members") or [])} - set(BUILT_IN)
        state["registered"] = {name: STRATEGIES[name] for name in used & STRATEGIES.keys()}
        if "model_" in state:
            with TemporaryDirectory() as scratch:
                save_model(self.model_, folder := Path(scratch, "model"))
                files = filter(Path.is_file, folder.rglob("*"))
                state["model_"] = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        STRATEGIES.update(state.pop("registered"))
        super().__setstate__(state)
        if "model_" in state:
            with TemporaryDirectory() as folder:
                for name, contents in state["model_"].items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(contents)
                self.model_ = load_model(folder, **self._machine())

    def _machine(self) -> dict[str, Any]:
        return {name: self._settings.get(name) for name in ("device", "precision", "tokens_per_pass")}

    def _train(self, model: str, data: StudyData, seed: int) -> Run:
        settings = self._settings
        if model == "ensemble":
            names = settings.get("members") or []
            if len(set(names) - {"ensemble"}) < max(len(names), 2):
                raise InputError("An ensemble needs two or more other models: members=['keywords', 'cnn'].")
            runs = [self._train(name, data, seed) for name in names]
            settings = {"members": choose_members(runs, runs, [TASK])}
        request = Request.make(model, [data.task(TASK)], seed, read_preset(self.preset), settings)
        return Trainer(data, request, model, "texts").run()


class _InMemory(StudyData):
    """Its folder gets weights and val predictions, and never a text."""

    cache = Cache(None)
    titles: Any = {}  # noqa: RUF012 (never changed)


def _texts(X: Any) -> pd.Series:
    texts = np.asarray(X, object)
    is_column = texts.ndim > 0 and texts.shape[1:] in [(), (1,)]
    if not is_column or not all(isinstance(text, str) for text in texts.flat):
        raise InputError("Give a list or a column of raw texts, with '' for a missing one.")
    return pd.Series(texts.ravel(), dtype=object)  # pandas' own strings would refuse broken Unicode


def _single_labels(y: Any) -> tuple[np.ndarray, list[str], list[Any]]:
    """-> the classes, their names in the model, and each text's label by that name."""
    y = column_or_1d(y, warn=True)
    if pd.isna(y).any():
        raise InputError("Some texts have no label: y contains NaN or None. Leave those texts out.")
    check_classification_targets(y)
    classes, numbers = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError("y has only one class, or none. Give texts of at least two.")
    names = list(map(str, classes))
    return classes, names, [names[number] for number in numbers]


def _label_sets(y: Any) -> tuple[np.ndarray, list[str], list[Any]]:
    """The same for an indicator matrix. A DataFrame's columns name the labels."""
    matrix = sparse.lil_array((y if sparse.issparse(y) else np.asarray(y)) > 0)  # a stored 0 is no label
    names = list(map(str, y.columns if isinstance(y, pd.DataFrame) else range(matrix.shape[1])))
    return np.arange(len(names)), names, [sorted(names[column] for column in row) for row in matrix.rows]


def _in_val(documents: pd.DataFrame, share: float, random: np.random.RandomState) -> np.ndarray:
    """Every n-th group, in the order of their rarest labels, so that val has its share of each."""
    if not 0 < share < 1:
        raise InputError(f"val_share is {share!r}. Give a number between 0 and 1.")
    groups = linked_patients(documents["patient"].to_numpy(), text_hashes(documents["text"]))
    pairs = documents[[TASK]].assign(group=groups).sample(frac=1, random_state=random).explode(TASK)
    pairs["cases"] = pairs.groupby(TASK)["group"].transform("size")
    ordered = pairs.sort_values(["cases", TASK])["group"].unique()
    val = ordered[np.diff(np.floor(np.arange(len(ordered) + 1) * share + random.rand())) > 0]
    learnt = pairs[TASK].isin(pairs[TASK][~pairs["group"].isin(val)])
    val = np.setdiff1d(val, pairs["group"][~learnt])  # train must have every label
    if not len(val):
        raise InputError("There are too few different texts or groups to keep some for val. Give more.")
    return np.isin(groups, val)
