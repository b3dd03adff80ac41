"""Half precision in training, and an encoder that predicts in a lower one. Explanations stay in float32."""

from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from nbhelpers.networks import packed
from nbhelpers.networks.bert import BertBody
from nbhelpers.networks.network import Network
from nbhelpers.settings import NeuralSettings

HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
HAS_INT8 = any(map(torch.cpu.get_capabilities().get, ("avx2", "dot")))  # on x86, and on ARM


def obstacle(precision: str, encoder: Any, device: torch.device) -> str:
    """Why the encoder cannot predict in this precision, or "" if it can."""
    if device.type != "cpu":
        return "it runs on a GPU, and this setting is for device='cpu'"
    if not (HAS_INT8 if precision == "int8" else HAS_BFLOAT16):
        return f"this processor lacks the instructions for {precision}"
    if precision == "int8" and not (packed.supports(encoder) and encoder.config.hidden_act == "gelu"):
        return "int8 is for encoders with BERT's own layers, such as BERT, MiniLM and PubMedBERT"
    if precision == "int8" and not (find_spec("onnx") and find_spec("onnxruntime")):
        return "int8 needs two more packages: pip install onnx onnxruntime"
    return ""


def lowered(network: Network, precision: str) -> Network:
    """A twin that shares the network's weights, and encodes in `precision`."""
    twin = deepcopy(network, {id(each): each for each in [network.encoder, *network.parameters()]})
    own, body = (next(m for m in each.modules() if isinstance(m, BertBody)) for each in (network, twin))
    if precision == "int8":
        from nbhelpers.networks.int8 import Int8Encoder

        body.engine = Int8Encoder(own.encoder, first_only=bool(own.pooler))
    else:
        body.engine = partial(_in_bfloat16, own)
    return twin


def _in_bfloat16(body: BertBody, batch: Any) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return body.encode(batch).float()


def half_precision(settings: NeuralSettings, device: torch.device) -> torch.dtype | None:
    """The type to train in, where that is not float32."""
    if settings.precision != "auto":
        return None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and HAS_BFLOAT16 else None


def autocast(settings: NeuralSettings, device: torch.device) -> AbstractContextManager[Any]:
    half = half_precision(settings, device)
    return torch.autocast(device.type, half) if half else nullcontext()
