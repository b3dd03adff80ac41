"""What the reports that a model was checked on look like, to notice when new ones differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

from nbhelpers.models.view import View
from nbhelpers.models.words import words


@dataclass(frozen=True)
class Profile:
    """Medians over reports: their words, and the share of them that was rare or absent in training."""

    words: float
    unknown_share: float

    @classmethod
    def of(cls, cleaned: Sequence[str], view: View) -> Self:
        reports = (words(text, view.settings.cleaning) for text in cleaned if text)
        measures = [(n := len(each), (n - sum(map(view.is_common, each))) / n) for each in reports]
        return cls(*(float(median(each)) for each in zip(*measures or [(0, 0)], strict=True)))
