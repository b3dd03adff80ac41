"""Know a word or a report again by its hash. Texts that are equal but for spacing and case are one report."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nbhelpers.data.corpus import SPLITS


@lru_cache(maxsize=2**17)
def word_hash(word: str) -> str:
    """What a model keeps of a word that it need only recognise, since the word may be a patient's name."""
    return blake2b(word.encode(errors="replace"), digest_size=6).hexdigest()


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """A number for each text, which its copies share."""
    plain = ("".join(text.casefold().split()).encode(errors="replace") for text in texts)
    return np.frombuffer(b"".join(blake2b(each, digest_size=8).digest() for each in plain), "<i8")


def linked_patients(patients: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Each document's group: patients who share a text are one group, named after the first of them."""
    patient, names = pd.factorize(patients, sort=True)
    text = len(names) + pd.factorize(hashes)[0]
    size = len(names) + len(hashes)
    links = coo_array((np.ones(len(text)), (patient, text)), shape=(size, size))
    group = connected_components(links, directed=False)[1][patient]
    return np.asarray(names, object)[pd.Series(patient).groupby(group).transform("min")]


def repeats(documents: pd.DataFrame, hashes: np.ndarray, task: str) -> np.ndarray:
    """Which labelled documents repeat the text of one that counts: in train if there is one, else in val."""
    table = pd.DataFrame(
        {"split": documents["split"].map(SPLITS.index), "id": documents["id"], "text": hashes}
    )
    labelled = table[documents[task].notna()].sort_values(["split", "id"])
    return labelled["text"].duplicated().reindex(documents.index, fill_value=False).to_numpy()
