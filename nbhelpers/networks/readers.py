"""A neural model's inputs: from text to token ids, and from token ids to a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nbhelpers.errors import InputError
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.words import word_spans, words
from nbhelpers.networks.windows import windows
from nbhelpers.settings import WordSettings
from nbhelpers.storage import digest


class WindowBatch(NamedTuple):
    """Real windows only, longest first, end to end.

    ids: (pieces,), special tokens included. lengths: one a window.
    window_index: (documents, windows) and piece_index: (documents, pieces) say which windows and which
    non-special pieces make up each document. They count from 1, and 0 is padding.
    sizes: each document's non-special pieces. Lists stay on the host, so reading them waits for no GPU.
    """

    ids: Tensor
    lengths: list[int]
    window_index: Tensor
    piece_index: Tensor
    sizes: list[int]


class WordBatch(NamedTuple):
    """words: (distinct,) vocabulary ids, padding first. index: (documents, words), into `words`.

    sizes: each document's words.
    """

    words: Tensor
    index: Tensor  # type: ignore[assignment]  # hides tuple.index, which nothing calls
    sizes: list[int]


def to_device(value: Any, device: torch.device) -> Any:
    """Only CUDA is not waited for: it copies the source at once, while MPS may read it after it is freed."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    if not isinstance(value, list | tuple):
        return value
    moved = [to_device(each, device) for each in value]
    return type(value)(*moved) if isinstance(value, WindowBatch | WordBatch) else moved


def real_places(sizes: Sequence[int], width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For rows padded to `width` -> the mask of real cells (rows, width), and their flat positions.

    Worked out on the host: the size of `nonzero` on a GPU is known only by waiting for it.
    """
    real = torch.arange(width) < torch.tensor(sizes)[:, None]
    return to_device((real, real.flatten().nonzero()[:, 0]), device)


class PieceReader:
    def __init__(self, pieces: Pieces, *, keep: str, window: int | None, overlap: int, limit: int) -> None:
        if window and window > pieces.limit:
            raise InputError(
                f"Setting window={window} is too long: this encoder reads {pieces.limit} pieces."
            )
        self.pieces, self.keep, self.overlap, self.limit = pieces, keep, overlap, limit
        self.size = min(510, pieces.limit) if window is None else window or pieces.limit
        self.unknown, self.wrappers = pieces.unknown, (pieces.opening, pieces.closing)
        self.tokenize, self.spans, self.fingerprint = pieces.ids, pieces.spans, pieces.fingerprint
        self.name: Any = pieces.tokenizer.id_to_token

    def windows(self, length: int) -> list[np.ndarray]:
        return windows(length, keep=self.keep, size=self.size, overlap=self.overlap, limit=self.limit)

    def collate(self, documents: Sequence[np.ndarray]) -> WindowBatch:
        cut = [
            (number, document[positions])
            for number, document in enumerate(_never_empty(documents, self.unknown))
            for positions in self.windows(len(document))
        ]
        cut.sort(key=lambda window: -len(window[1]))  # stable, and only a last window is short: order is kept
        window_index: list[list[int]] = [[] for _ in documents]
        piece_index: list[list[np.ndarray]] = [[] for _ in documents]
        ids, start = [], 1
        for place, (number, window) in enumerate(cut, start=1):
            ids += [[self.pieces.opening], window, [self.pieces.closing]]
            window_index[number].append(place)
            piece_index[number].append(start + 1 + np.arange(len(window)))
            start += len(window) + 2
        return WindowBatch(
            torch.from_numpy(np.concatenate(ids)).long(),
            [len(window) + 2 for _, window in cut],
            _padded(window_index),
            _padded([np.concatenate(parts) for parts in piece_index]),
            [sum(map(len, parts)) for parts in piece_index],
        )


class WordReader:
    """Id 0 is padding, 1 is `unknown_word`, and the vocabulary follows."""

    unknown = 1
    wrappers: tuple[int, ...] = ()

    def __init__(self, vocabulary: list[str], settings: WordSettings) -> None:
        self.vocabulary, self.settings = vocabulary, settings
        self._ids = {word: number for number, word in enumerate(vocabulary, start=2)}

    def fingerprint(self) -> str:
        return digest(self.vocabulary)

    def tokenize(self, texts: Sequence[str]) -> list[np.ndarray]:
        lookup = self._ids.get
        found = (words(text, self.settings.cleaning, self.settings.text_rules) for text in texts)
        return [np.array([lookup(word, 1) for word in each], np.int32) for each in found]

    def spans(self, text: str) -> list[tuple[int, int]]:
        return word_spans(text, self.settings.cleaning, self.settings.text_rules)

    def name(self, number: int) -> str:
        return self.vocabulary[number - 2] if number > self.unknown else "unknown_word"

    def windows(self, length: int) -> list[np.ndarray]:
        return [np.arange(min(length, self.settings.max_words))]

    def collate(self, documents: Sequence[np.ndarray]) -> WordBatch:
        read = [document[: self.settings.max_words] for document in _never_empty(documents, self.unknown)]
        ids = _padded(read)
        distinct = torch.from_numpy(np.union1d([0], ids.numpy()))
        return WordBatch(distinct, torch.searchsorted(distinct, ids), list(map(len, read)))


Reader = PieceReader | WordReader


def _never_empty(documents: Sequence[np.ndarray], unknown: int) -> list[np.ndarray]:
    """An empty text reads as one unknown token, so that no softmax or maximum runs over nothing."""
    return [document if len(document) else np.array([unknown]) for document in documents]


def _padded(rows: Sequence[Sequence[int] | np.ndarray]) -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True)
