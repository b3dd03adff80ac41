"""The part of a cleaned text that a model is shown: all of it, unless an ablation holds some back."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from nbhelpers import migrate
from nbhelpers.data.cleaning import clean_text, clean_with_spans
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.words import blank_rare
from nbhelpers.settings import Settings
from nbhelpers.storage import write_json

COMMON_DOCUMENTS = 5


@dataclass(frozen=True, repr=False)
class PreparedText:
    """One text as it was written, as it was cleaned, and as the model is shown it."""

    raw: str
    cleaned: str
    shown: str
    settings: Settings

    def origins(self) -> list[tuple[int, int]]:
        """Each cleaned character's span in `raw`: its own if its word was kept, else the whole word's."""
        cleaned, sources = clean_with_spans(
            self.raw, mode=self.settings.cleaning, text_rules=self.settings.text_rules
        )
        origins: list[tuple[int, int]] = []
        for word, (start, end) in zip(cleaned.split(), sources, strict=True):
            if len(word) == end - start and word.lower() == self.raw[start:end].lower():
                origins += zip(range(start, end), range(start + 1, end + 1), strict=True)
            else:
                origins += [(start, end)] * len(word)
            origins.append((end, end))  # the space that follows
        return origins


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """`common` holds the hashes of the words in five or more training documents."""

    settings: Settings
    pieces: Pieces | None
    common: frozenset[str]

    @cached_property
    def columns(self) -> dict[str, int]:
        """A fixed place for each common word's hash."""
        return {each: place for place, each in enumerate(sorted(self.common))}

    def read(self, raw: str) -> PreparedText:
        cleaned = clean_text(raw, mode=self.settings.cleaning, text_rules=self.settings.text_rules)
        return PreparedText(raw, cleaned, self(cleaned), self.settings)

    def __call__(self, cleaned: str) -> str:
        """Whatever stays keeps its offset, so that an explanation can find it in the original."""
        if self.settings.drop_rare_words:
            cleaned = blank_rare(cleaned, self.settings.cleaning, self.settings.text_rules, self.common)
        if self.pieces and (count := self.settings.first_pieces):
            spans = self.pieces.spans(cleaned)
            if len(spans) > count:
                end = spans[count - 1][1]
                # A stump such as "adeno" would be a word that the report never held.
                cleaned = cleaned[: end + len(cleaned[end:].partition(" ")[0])]
        return cleaned

    def save(self, folder: Path) -> None:
        write_json(folder / "common_hashes.json", sorted(self.common))
        if self.pieces:
            self.pieces.save(folder)

    @classmethod
    def load(cls, folder: Path, settings: Settings) -> Self:
        pieces = Pieces.load(folder) if settings.uses_encoder else None
        return cls(settings, pieces, frozenset(migrate.common_words(folder)))
