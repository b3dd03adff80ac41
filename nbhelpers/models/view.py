"""The part of a cleaned text that a model is shown: all of it, unless an ablation holds some back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nbhelpers.models.pieces import Pieces
from nbhelpers.models.words import blank_rare
from nbhelpers.settings import Settings
from nbhelpers.storage import read_json, write_json

COMMON_DOCUMENTS = 5


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """`common` holds the words in five or more training documents."""

    settings: Settings
    pieces: Pieces | None
    common: frozenset[str]

    def __call__(self, cleaned: str) -> str:
        """Whatever stays keeps its offset, so that an explanation can find it in the original."""
        if self.settings.drop_rare_words:
            cleaned = blank_rare(cleaned, self.settings.cleaning, self.common)
        if self.pieces and (count := self.settings.first_pieces):
            spans = self.pieces.spans(cleaned)
            if len(spans) > count:
                end = spans[count - 1][1]
                # A stump such as "adeno" would be a word that the report never held.
                cleaned = cleaned[: end + len(cleaned[end:].partition(" ")[0])]
        return cleaned

    def save(self, folder: Path) -> None:
        write_json(folder / "common_words.json", sorted(self.common))
        if self.pieces:
            self.pieces.save(folder)

    @classmethod
    def load(cls, folder: Path, settings: Settings) -> Self:
        pieces = Pieces.load(folder) if settings.uses_encoder else None
        return cls(settings, pieces, frozenset(read_json(folder / "common_words.json")))
