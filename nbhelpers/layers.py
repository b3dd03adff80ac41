"""The models' parts that the notebooks show and check by hand. Importing this imports torch."""

from typing import Any, cast

from torch import nn

from nbhelpers.model.model import Model
from nbhelpers.model.pieces import load_tokenizer
from nbhelpers.networks.cnn import NgramFilters
from nbhelpers.networks.heads import CamlAttention, Head, LabelAttention, MaxPool, MeanPool, TargetAttention
from nbhelpers.networks.hisan import HisanLevel
from nbhelpers.networks.model import NeuralModel
from nbhelpers.terms.features import Features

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
    "load_bert",
    "trained_bert",
]


def load_bert(encoder: str) -> tuple[Any, Any]:
    """Load transformers' own tokenizer and model.

    Args:
        encoder: A short name, hub id or folder.

    Example:
        >>> tokenizer, bert = layers.load_bert(study.encoder)
    """
    from nbhelpers.networks.encoder import load_encoder  # slow to import, and most chapters need none

    return load_tokenizer(encoder), load_encoder(encoder)


def trained_bert(model: Model) -> tuple[Any, nn.Module, nn.Linear]:
    """Take a trained BERT apart.

    Args:
        model: One that classifies from [CLS].

    Returns:
        Its encoder, its dense layer, and its first task's classifier.

    Example:
        >>> bert, dense, classifier = layers.trained_bert(nb.load_model(study.train("bert-first").path))
    """
    network: Any = cast(NeuralModel, model.classifier).networks[0]
    head = network.heads[0]
    classifier = nn.Linear(network.body.width, len(head.bias))
    classifier.load_state_dict(head.state_dict())
    return network.encoder, network.body.pooler, classifier
