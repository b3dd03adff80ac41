"""What the reports that a model was checked on look like, to notice when new ones differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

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
        measures = [
            (len(each), sum(not view.is_common(word) for word in each) / len(each)) for each in reports
        ]
        return cls(*np.median(measures or [(0, 0)], axis=0).tolist())
