"""Turn a user's truth, predictions and groups, in any usual form, into what the bootstrap takes."""

from collections.abc import Collection, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from nbhelpers.analysis.predictions import indicator
from nbhelpers.errors import InputError

NUMERIC = "biuf"  # NumPy's kinds for booleans, integers and floats
NOT_ANSWERS = "Turn probabilities into answers first (argmax, or >= a threshold), and write codes as text."


def read_answers(truth: Any, predicted: Any) -> tuple[csr_array, csr_array, bool]:
    """Both as 0/1 matrices of (documents, labels), and whether the task is multilabel."""
    _check_order(truth, predicted, "predicted")
    true, predicted = _read(truth, "truth"), _read(predicted, "predicted")
    sizes = [len(rows) if isinstance(rows, list) else rows.shape[0] for rows in (true, predicted)]
    if sizes[0] != sizes[1]:
        raise InputError(f"truth has {sizes[0]} rows and predicted has {sizes[1]}. Give a row a document.")
    if isinstance(true, list) != isinstance(predicted, list):
        raise InputError(
            "One of truth and predicted is a matrix of numbers and the other holds labels, or rows of "
            f"unequal length. Give both as labels or both as 0/1 matrices. {NOT_ANSWERS}"
        )
    if not isinstance(true, list):
        if true.shape != predicted.shape:
            raise InputError(
                f"truth has shape {true.shape} and predicted {predicted.shape}. Use the same labels."
            )
        return _matrix(true, "truth"), _matrix(predicted, "predicted"), True
    multilabel = any(map(_is_list, true))
    true = _label_lists(true, "truth", multilabel)
    predicted = _label_lists(predicted, "predicted", multilabel)
    labels = sorted({label for row in true + predicted for label in row})
    return indicator(true, labels), indicator(predicted, labels), multilabel


def read_groups(groups: Any, truth: Any, documents: int) -> list[str]:
    """One name a document."""
    _check_order(truth, groups, "groups")
    if not _is_list(groups) or len(groups) != documents or any(map(_is_list, groups)):
        raise InputError(f"groups must hold one value, such as the patient, for each of {documents} rows.")
    return [_name(group, "groups", row) for row, group in enumerate(groups)]


def _check_order(truth: Any, other: Any, argument: str) -> None:
    """Rows and columns pair by position: a slip, if pandas names them in another order."""
    for axis in ("index", "columns"):
        ours: Any = getattr(truth, axis, None)
        theirs: Any = getattr(other, axis, None)
        named = isinstance(ours, pd.Index) and isinstance(theirs, pd.Index)
        if named and not ours.equals(theirs) and set(ours) == set(theirs):
            raise InputError(
                f"truth and {argument} have the same {axis} in a different order. Align them with reindex, "
                "or use to_numpy() to pair them by position."
            )


def _read(values: Any, argument: str) -> Any:
    """A two-dimensional numeric matrix, dense or sparse, or else a list with an item a document."""
    if issparse(values) and values.ndim == 2:
        return values
    if not _is_list(values) or isinstance(values, Set | Mapping) or getattr(values, "ndim", 1) not in (1, 2):
        raise InputError(f"{argument} must have a row a document: labels, lists of labels, or a 0/1 matrix.")
    if isinstance(values, pd.DataFrame):
        if all(dtype.kind in NUMERIC for dtype in values.dtypes):
            return values.to_numpy(dtype=np.float32, na_value=np.nan)
        if values.shape[1] != 1:
            raise InputError(f"{argument} is a table that is not all 0 and 1. Give one task's column.")
        values = values.iloc[:, 0]
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim == 2 and values.dtype.kind in NUMERIC:
            return values
    rows = list(values)
    if rows and all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) for row in rows):
        matrix = np.array(rows) if len(rows[0]) and isinstance(rows[0][0], Real | np.bool_) else None
        if matrix is not None and matrix.dtype.kind in NUMERIC:
            return matrix
    return rows


def _matrix(values: Any, argument: str) -> csr_array:
    matrix = csr_array(values, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (wrong := np.flatnonzero(matrix.data != 1)).size:
        row, column = (int(axis[wrong[0]]) for axis in matrix.nonzero())
        where = f"at row {row}, column {column} (counting from 0)"
        if np.isnan(matrix.data[wrong[0]]):
            raise InputError(f"{argument} has a missing value {where}. Drop that row from every argument.")
        raise InputError(f"{argument} holds a value other than 0 and 1 {where}. {NOT_ANSWERS}")
    return matrix.astype(np.int32)


def _label_lists(rows: list, argument: str, multilabel: bool) -> list[list[str]]:
    lists = []
    kind = "a list" if multilabel else "one label"
    for row, value in enumerate(rows):
        labels = value if _is_list(value) else [value]
        lists.append([_name(label, argument, row) for label in labels])
        if _is_list(value) != multilabel or isinstance(value, Mapping) or any(map(_is_list, labels)):
            raise InputError(
                f"{argument} row {row} (counting from 0) should be {kind}. Give every row of truth and "
                "predicted one label, or every row a list of labels."
            )
        if any(isinstance(label, float | np.floating) and not label.is_integer() for label in labels):
            raise InputError(f"{argument} row {row} (counting from 0) holds a fraction. {NOT_ANSWERS}")
    return lists


def _name(value: Any, argument: str, row: int) -> str:
    """A label or group as text. 1, 1.0 and True are one: pandas converts between them unasked."""
    if not _is_list(value) and (pd.isna(value) or not str(value).strip()):
        raise InputError(
            f"{argument} has a missing value at row {row} (counting from 0). Fill it in, or drop that row "
            "from every argument."
        )
    if isinstance(value, bool | np.bool_) or (isinstance(value, float | np.floating) and value.is_integer()):
        return str(int(value))
    return str(value)


def _is_list(value: Any) -> bool:
    return not isinstance(value, str | bytes) and isinstance(value, Collection)
