"""Split a corpus into train, val and test, keeping each patient and each text on one side."""

import hashlib
from numbers import Integral, Real

import numpy as np
import pandas as pd

from nbhelpers.data.copies import linked_patients, text_hashes
from nbhelpers.data.corpus import SPLITS, Corpus
from nbhelpers.errors import InputError

CROWD, FEWEST_IN_CROWD = 0.03, 20  # a share of the patients, and a number of them


def assign_splits(
    corpus: Corpus, *, seed: int = 0, train_share: float = 0.70, val_share: float = 0.15, by: str = "text"
) -> pd.Series:
    """Each document's split, "train", "val" or "test", aligned with `corpus.documents`.

    The corpus's own split wins; then its dates; otherwise a hash of the seed and the patient decides, so
    that row order moves nobody. Patients who share a text go together, unless the split is `by` "patient".
    """
    _check_settings(seed, train_share, val_share)
    # Rounded so that the cut is the decimal that the user means, whatever binary addition makes of it.
    cuts = (train_share, round(train_share + val_share, 12))
    patients = corpus.documents["patient"].to_numpy()
    hashes = text_hashes(corpus.documents["text"])
    groups = linked_patients(patients, hashes) if by == "text" else patients
    # A stock text can link so many patients that they would swamp val or test.
    linked = pd.Series(patients).groupby(groups).transform("nunique").to_numpy()
    crowd = linked > max(CROWD * len(set(patients)), FEWEST_IN_CROWD)
    draws = np.where(crowd, 0, [draw(f"{seed}:{group}") for group in groups])
    if corpus.split is not None:
        sides = _as_given(corpus.split, patients, draws, cuts)
        remedy = "Mark some rows as train and some as test (val is optional), or leave out the split column."
    elif corpus.dates is not None:
        sides = _by_date(corpus.dates.mask(crowd, corpus.dates.min()), groups, cuts)
        remedy = "A split by date needs patients whose latest reports fall on at least three different dates."
    else:
        sides = np.searchsorted(cuts, draws, side="right")
        remedy = "Add patients, change the shares or try another split_seed."
    if len(set(hashes)) < len(hashes):
        remedy += f" Equal texts share a split, and there are {len(set(hashes)):,} different ones."
    empty = [name for side, name in enumerate(SPLITS) if side not in sides]
    if empty:
        raise InputError(
            f"No document falls in {' or '.join(empty)}: {corpus.name!r} has {len(patients):,} "
            f"document(s) of {len(set(patients)):,} patient(s). {remedy}"
        )
    return pd.Series(np.array(SPLITS)[sides], index=corpus.documents.index, name="split")


def _check_settings(seed: object, train_share: object, val_share: object) -> None:
    # 1.0, "01" and True would each hash differently from 1.
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise InputError(f"split_seed must be a whole number, such as 0, not {seed!r}.")
    shares = [float(share) if isinstance(share, Real) else np.nan for share in (train_share, val_share)]
    if not (all(share > 0 for share in shares) and round(sum(shares), 12) < 1):
        raise InputError(
            f"train_share ({train_share!r}) and val_share ({val_share!r}) must be numbers above 0 that add "
            "up to less than 1, such as 0.70 and 0.15. The rest is the test split."
        )


def draw(name: str) -> float:
    """A number in [0, 1) that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) / 2**64


def _as_given(
    split: pd.Series, patients: np.ndarray, draws: np.ndarray, cuts: tuple[float, float]
) -> np.ndarray:
    """Each document's place in SPLITS. A missing val is carved out of train, in the ratio of the shares."""
    sides = pd.Index(SPLITS).get_indexer(pd.Index(split))
    if strays := int((sides < 0).sum()):
        raise InputError(
            f"The split column is blank or unknown for {strays:,} document(s). "
            "Mark every row as train, val or test."
        )
    if crossing := int((pd.Series(sides).groupby(patients).nunique() > 1).sum()):
        raise InputError(
            f"The split column puts {crossing:,} patient(s) in more than one split, which would inflate the "
            "scores. Give all of a patient's documents the same split, or leave out the split column."
        )
    train, val = SPLITS.index("train"), SPLITS.index("val")
    if val in sides:
        return sides
    return np.where((sides == train) & (draws >= cuts[0] / cuts[1]), val, sides)


def _by_date(dates: pd.Series, patients: np.ndarray, cuts: tuple[float, float]) -> np.ndarray:
    """Each document's place in SPLITS: the shares are met as nearly as whole days allow."""
    if undated := int(dates.isna().sum()):
        raise InputError(f"{undated:,} document(s) have no date. Fill in the dates, or do not split by date.")
    latest = pd.to_datetime(dates).dt.normalize().groupby(patients).transform("max")
    day, days = pd.factorize(latest, sort=True)
    if len(days) < len(SPLITS):
        return day
    share_so_far = np.bincount(day).cumsum() / len(day)
    # Each search leaves a day for every later split.
    last_train = int(np.abs(share_so_far[:-2] - cuts[0]).argmin())
    last_val = last_train + 1 + int(np.abs(share_so_far[last_train + 1 : -1] - cuts[1]).argmin())
    return np.searchsorted([last_train, last_val], day)
