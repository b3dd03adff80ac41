"""What the three bodies have in common."""

from torch import nn


class Body(nn.Module):
    """Built as `Kind(settings, start, pooled=...)`; maps a batch to states and a mask of the real ones.

    start: a Hugging Face encoder, or a matrix of word vectors.
    pooled_methods: its own ways to explain a pooled head. depth: the encoder layers that can be explained.
    gain: how large a head's queries start. A fresh network's states are several times smaller than BERT's.
    """

    width: int
    pooled_methods: tuple[str, ...] = ()
    depth = 0
    gain = 4.0
