"""The models' parts that the notebooks show and check by hand. Importing this imports torch."""

from nbhelpers.models.neural.cnn import NgramFilters
from nbhelpers.models.neural.heads import (
    CamlAttention,
    Head,
    LabelAttention,
    MaxPool,
    MeanPool,
    TargetAttention,
)
from nbhelpers.models.neural.hisan import HisanLevel
from nbhelpers.models.terms.features import Features

__all__ = [
    "CamlAttention",
    "Features",
    "Head",
    "HisanLevel",
    "LabelAttention",
    "MaxPool",
    "MeanPool",
    "NgramFilters",
    "TargetAttention",
]
