"""Any encoder's own forward pass, called as its own classifier would call it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from nbhelpers.networks import packed
from nbhelpers.networks.readers import real_places


def stock_forward(encoder: Any, ids: Tensor, lengths: list[int], *, first_only: bool) -> Tensor:
    """Windows end to end, (pieces,) -> last-layer states (pieces, d), or (windows, d) for [CLS] alone."""
    # BigBird's last block sees the whole window, so padding would change its states.
    sparse = encoder.config.model_type == "big_bird"
    groups = [list(same) for _, same in groupby(lengths)] if sparse else [lengths]
    rows = []
    for group, part in zip(groups, ids.split(list(map(sum, groups))), strict=True):
        real, places = real_places(group, group[0], ids.device)
        padded = ids.new_full((real.numel(),), encoder.config.pad_token_id or 0).index_copy(0, places, part)
        mask = None if group[-1] == group[0] else real.long()
        if mask is not None and packed.supports(encoder):
            # transformers would wait for the GPU to see whether a 2-D mask hides anything.
            mask = (~real * torch.finfo(torch.float32).min)[:, None, None]
        states = call(encoder, padded.view(real.shape), attention_mask=mask).last_hidden_state
        rows.append(states[:, 0] if first_only else states.flatten(0, 1).index_select(0, places))
    return torch.cat(rows)


def attention(encoder: Any, ids: Tensor) -> list[Tensor]:
    """One window (tokens,) -> each layer's attention (tokens, tokens), averaged over its heads."""
    if encoder.config.model_type == "longformer":
        output = call(encoder, ids[None], output_attentions=True)
        firsts = output.global_attentions or [None] * len(output.attentions)
        return [_from_band(*layer) for layer in zip(output.attentions, firsts, strict=True)]
    with _eager(encoder):
        layers = call(encoder, ids[None], output_attentions=True).attentions
    layers = [layer[0, 0, : len(ids), : len(ids)] for layer in layers]
    if encoder.config.model_type == "big_bird":
        # In prediction each of its "random" blocks is the first, whose weights it reports only once.
        for layer in layers:
            first = layer[:, : encoder.config.block_size]
            first += (1 - layer.sum(1, keepdim=True)) * nn.functional.normalize(first, p=1)
    return layers


def call(encoder: Any, ids: Tensor, **options: Any) -> Any:
    """The library's output for ids (windows, tokens)."""
    config = encoder.config
    if getattr(config, "first_is_global", False):  # see `load_encoder`
        options["global_attention_mask"] = torch.zeros_like(ids)
        options["global_attention_mask"][:, 0] = 1
    if config.model_type != "big_bird":
        return encoder(input_ids=ids, **options)
    if ids.shape[1] <= (5 + 2 * config.num_random_blocks) * config.block_size:
        # On so short a text it turns to full attention for good, so a twin with the same weights takes it.
        encoder = deepcopy(encoder, {id(each): each for each in [*encoder.parameters(), *encoder.buffers()]})
        with torch.device("meta"):  # the change makes layers and throws them away
            encoder.base_model.set_attention_type("original_full")
    # In half precision its sparse attention scatters float32 weights into a half tensor, and raises.
    with torch.autocast(ids.device.type, enabled=False):
        return encoder(input_ids=ids, **options)


def _from_band(local: Tensor, first: Tensor | None) -> Tensor:
    """Longformer's two forms of attention -> (tokens, tokens).

    local: (1, heads, tokens, band), after a column for the first token if that is global.
    first: (1, heads, padded tokens, 1), where the global token itself looks.
    """
    band = local[0, :, :, int(first is not None) :].mean(0)
    count, width = band.shape
    places = torch.arange(count, device=band.device)[:, None] + torch.arange(width, device=band.device)
    square = band.new_zeros(count, count + width).scatter(1, places, band).narrow(1, width // 2, count)
    if first is not None:
        square[:, 0] = local[0, :, :, 0].mean(0)
        square[0] = first[0, :, :count, 0].mean(0)
    return square


@contextmanager
def _eager(encoder: Any) -> Iterator[None]:
    """Only eager attention gives its weights. Heads are averaged as each layer ends, to save memory."""

    def average(module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple) and len(output) == 2 and getattr(output[1], "ndim", 0) == 4:
            return output[0], output[1].mean(1, keepdim=True)
        return output

    with ExitStack() as undo:
        undo.callback(encoder.set_attn_implementation, encoder.config._attn_implementation)
        encoder.set_attn_implementation("eager")
        for module in encoder.modules():
            if type(module).__name__.endswith("Attention"):
                undo.enter_context(module.register_forward_hook(average, prepend=True))
        yield
