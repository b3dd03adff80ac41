"""An encoder's tokenizer, with its special tokens, casing and window size made explicit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from nbhelpers.errors import InputError
from nbhelpers.model import hub
from nbhelpers.storage import digest, read_json, write_json

_PADDED_ROWS = 128  # embedding tables are often rounded up past the vocabulary
_BERT_POSITIONS = 512
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "longformer", "mpnet")
_CHUNK = 256  # an Encoding is a hundred times the size of its ids, so few are alive at once


@dataclass(frozen=True, eq=False, repr=False)
class Pieces:
    """`opening` and `closing` wrap each window ([CLS] and [SEP]); `limit` pieces fit between them."""

    tokenizer: Tokenizer
    opening: int
    closing: int
    unknown: int
    limit: int
    lowercase: bool

    def __post_init__(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" typed in a report is only text

    @classmethod
    def of(cls, encoder: str, *, lowercase: bool | None = None) -> Self:
        """The tokenizer of a named encoder. With `lowercase=None` it keeps its own casing."""
        config = hub.read_config(hub.locate(encoder))
        loaded = load_tokenizer(encoder)
        tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if lowercase is not None and isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
            tokenizer.normalizer.lowercase = lowercase
        elif lowercase:
            earlier = [tokenizer.normalizer] if tokenizer.normalizer else []
            tokenizer.normalizer = normalizers.Sequence([*earlier, normalizers.Lowercase()])
        special = [loaded.cls_token_id, loaded.sep_token_id, loaded.unk_token_id, loaded.pad_token_id]
        if None in special:
            raise InputError(
                f"Encoder {encoder!r} lacks a [CLS], [SEP], [PAD] or [UNK]. Choose a BERT-like one."
            )
        positions = getattr(config, "max_position_embeddings", _BERT_POSITIONS)
        if config.model_type in _OFFSET_POSITIONS:  # these count positions from just past the padding id
            positions -= loaded.pad_token_id + 1
        lowers = tokenizer.normalizer is not None and tokenizer.normalizer.normalize_str("A").islower()
        return cls(tokenizer, special[0], special[1], special[2], positions - 2, lowers)

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Every piece of each text, uncut and without special tokens."""
        phrases = any(" " in added.content for added in self.tokenizer.get_added_tokens_decoder().values())
        if phrases or not isinstance(self.tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer):
            return list(self._encode(texts))
        # BERT splits a word alike wherever it stands, so each distinct word is split once.
        distinct = list({word for text in texts for word in text.split(" ")})
        known = {word: ids.tobytes() for word, ids in zip(distinct, self._encode(distinct), strict=True)}
        return [np.frombuffer(b"".join(map(known.__getitem__, text.split(" "))), np.int32) for text in texts]

    def split(self, text: str) -> list[str]:
        return self.tokenizer.encode(text, add_special_tokens=False).tokens

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self.tokenizer.encode(text, add_special_tokens=False).offsets

    def fingerprint(self) -> str:
        return digest(self.tokenizer.to_str())

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self.tokenizer.to_str(), encoding="utf-8")
        write_json(
            folder / "pieces.json", {key: value for key, value in vars(self).items() if key != "tokenizer"}
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "pieces.json")
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        keys = "opening", "closing", "unknown", "limit", "lowercase"
        return cls(tokenizer, *(stored[key] for key in keys))

    def _encode(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        for start in range(0, len(texts), _CHUNK):
            chunk = list(texts[start : start + _CHUNK])
            for encoding in self.tokenizer.encode_batch_fast(chunk, add_special_tokens=False):
                yield np.array(encoding.ids, np.int32)


def split_into_pieces(texts: Sequence[str], *, encoder: str | Path = "bert-tiny") -> list[list[str]]:
    """Split texts as an encoder does, without cleaning or special tokens.

    Args:
        texts: The texts.
        encoder: A short name, hub id or folder.

    Returns:
        Each text's word pieces.

    Example:
        >>> nb.split_into_pieces(["adenocarcinoma"])
        [['aden', '##oca', '##rc', '##ino', '##ma']]
    """
    pieces = Pieces.of(str(encoder))
    return [pieces.split(text) for text in ([texts] if isinstance(texts, str) else texts)]


def load_tokenizer(encoder: str) -> Any:
    from transformers import AutoTokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    folder = hub.locate(encoder)
    config = hub.read_config(folder)
    # With `vocab` and `merges`, a folder's options could name any file on this machine as its vocabulary.
    options = {"config": config, "trust_remote_code": False, "vocab": None, "merges": None}
    with hub.loading(f"the tokenizer of encoder {encoder!r}"):
        loaded = AutoTokenizer.from_pretrained(folder, **options)
        # An old BERT folder that states no casing is lowercased even if it is cased, as Bio_ClinicalBERT is.
        stated = "do_lower_case" in get_tokenizer_config(folder)
        guessed = getattr(loaded, "do_lower_case", False) and not stated
        if guessed and any(re.fullmatch("[A-Z][A-Za-z]*", piece) for piece in loaded.get_vocab()):
            loaded = AutoTokenizer.from_pretrained(folder, do_lower_case=False, **options)
    if not loaded.is_fast:
        raise InputError(
            f"Encoder {encoder!r} has a tokenizer that is written in Python ({type(loaded).__name__}), which "
            "can be neither stored with a model nor traced back to the text. Choose another encoder."
        )
    # Some encoders are published with thousands of rows to spare. But without its vocabulary file a
    # tokenizer still loads, and turns every word into [UNK]; and a copy that broke off ends within a line.
    spare, listed = config.vocab_size - len(loaded), folder / "vocab.txt"
    broken_off = listed.is_file() and not listed.read_bytes().endswith(b"\n")
    only_special = len(loaded) <= len(loaded.all_special_ids)
    if spare < 0 or only_special or (spare > _PADDED_ROWS and (broken_off or spare > len(loaded))):
        raise InputError(
            f"Encoder {encoder!r} has {len(loaded):,} pieces in its vocabulary but "
            f"{config.vocab_size:,} in config.json. Its vocab.txt or tokenizer.json is missing, "
            "is cut short or belongs to another model: copy it again."
        )
    return loaded
