"""The models' parts that the notebooks show and check by hand. Importing this imports torch."""

from nbhelpers.models.cnn import NgramFilters
from nbhelpers.models.heads import LabelAttention, MaxPool, MeanPool, TargetAttention
from nbhelpers.models.hisan import HisanLevel
from nbhelpers.models.linear import Features

__all__ = [
    "Features",
    "HisanLevel",
    "LabelAttention",
    "MaxPool",
    "MeanPool",
    "NgramFilters",
    "TargetAttention",
]
