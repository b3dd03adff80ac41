"""Word vectors for the CNN and HiSAN. Row 0 is padding, row 1 `unknown_word`, and the vocabulary follows."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

import numpy as np
from sklearn.preprocessing import normalize

from nbhelpers.errors import InputError
from nbhelpers.progress import log

_SENTENCE = 10_000  # gensim silently trains on no word past this position


def word2vec(documents: Sequence[np.ndarray], rows: int, size: int, passes: int) -> np.ndarray:
    """Train on documents of word ids -> (rows, size). One worker, since more are not repeatable."""
    from gensim.models import Word2Vec

    class Sentences:  # gensim goes through them many times, and as lists they would fill the memory
        def __iter__(self) -> Iterator[list[int]]:
            for document in documents:
                for start in range(0, len(document), _SENTENCE):
                    yield document[start : start + _SENTENCE].tolist()

    vectors = np.zeros((rows, size), np.float32)
    if any(map(len, documents)):
        trained = Word2Vec(Sentences(), vector_size=size, epochs=passes, min_count=1, workers=1, seed=0).wv
        vectors[trained.index_to_key] = trained.vectors
    return vectors


def read_vectors(path: Path, vocabulary: Sequence[str]) -> np.ndarray:
    """The vocabulary's rows of a word2vec-format file; zeros for a word that it lacks.

    Our words are in lower case. One that the file has only with capitals takes the first such vector.
    gensim would load all of it, and BioWordVec is 13 GB. As there, a name with `.bin` means binary.
    """
    rows = {word: row for row, word in enumerate(vocabulary, start=2)}
    binary = ".bin" in path.suffixes
    try:
        with cast(IO[bytes], gzip.open(path) if path.suffix == ".gz" else path.open("rb")) as stream:
            count, size = map(int, stream.readline(100).split())
            vectors = np.zeros((len(rows) + 2, size), np.float32)
            for word, values in _entries(stream, count, size, binary):
                row = rows.get(word.lower())
                if row and (word in rows or not vectors[row].any()):
                    vector = np.frombuffer(values, "<f4") if binary else np.array(values.split(), np.float32)
                    vectors[row] = vector.reshape(size)
            # Reading to the end also makes gzip check its sum, and shows a text file that is named .bin.
            if stream.read(1024).strip() or not np.isfinite(vectors).all():
                raise ValueError
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(
            f"{path.name} is not a whole word2vec file: a first line with the number of words and their "
            "size, then a vector for each word. A binary file, and no other, must have .bin in its name."
        ) from None
    if not vectors.any():
        raise InputError(f"{path.name} holds none of this corpus's words. Check its language.")
    found = int(vectors.any(1).sum())
    log(
        f"{path.name} has vectors for {found:,} of this corpus's {len(rows):,} words. Others start at random."
    )
    return vectors


def _entries(stream: IO[bytes], count: int, size: int, binary: bool) -> Iterator[tuple[str, bytes]]:
    for _ in range(count):
        if binary:
            word = b""
            while (letter := stream.read(1)) not in (b" ", b""):
                word += letter
            values = stream.read(4 * size)
        else:
            word, _space, values = stream.readline().partition(b" ")
        if len(values) < (4 * size if binary else size):
            raise EOFError
        yield word.lstrip(b"\n").decode(errors="replace"), values


def whiten(vectors: np.ndarray) -> np.ndarray:
    """Give every direction the same spread, and every word the same length. Zero rows stay zero.

    On a small corpus, word2vec leaves nearly all the spread in a few directions, and words look alike.
    """
    known = vectors.any(1)
    result = np.zeros_like(vectors)
    if known.sum() > 1:
        directions = np.linalg.svd(vectors[known] - vectors[known].mean(0), full_matrices=False)[0]
        result[known, : directions.shape[1]] = normalize(directions)
    return result


def standardise(vectors: np.ndarray, scale: float) -> np.ndarray:
    """Centre, and rescale to standard deviation `scale`. A word without a vector gets a random one."""
    known = vectors.any(1)
    result = np.random.default_rng(0).normal(0, scale, vectors.shape).astype(np.float32)
    if known.sum() > 1:
        centred = vectors[known] - vectors[known].mean(0)
        result[known] = centred * (scale / (centred.std() or 1))
    result[0] = 0
    return result
