"""Load a Hugging Face encoder, and refuse one that would silently train on random weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoModel, AutoModelForMaskedLM
from transformers.utils import logging

from nbhelpers.errors import InputError
from nbhelpers.model import hub

_DROPOUTS = ("hidden_dropout_prob", "dropout", "embedding_dropout", "mlp_dropout")
_ATTENTION_DROPOUTS = ("attention_probs_dropout_prob", "attention_dropout")
# With `use_kernels`, on a GPU transformers would fetch code from the hub, and run it.
_LOADING: dict[str, Any] = {"dtype": torch.float32, "trust_remote_code": False, "use_kernels": False}


def load_encoder(encoder: str, *, dropout: float = 0, attention_dropout: float = 0) -> Any:
    folder = hub.locate(encoder)
    config = hub.read_config(folder)
    if (folder / "adapter_config.json").exists():  # transformers would load whatever model that names
        raise InputError(f"Encoder {encoder!r} holds an adapter. Merge it into its model, and save that.")
    for names, rate in [(_DROPOUTS, dropout), (_ATTENTION_DROPOUTS, attention_dropout)]:
        config.update({name: rate for name in names if hasattr(config, name)})
    if config.model_type == "longformer":
        # Kept in the config, so that a model trained without global attention keeps its answers.
        config.first_is_global = True
    with quiet(), hub.loading(f"model.safetensors or pytorch_model.bin of encoder {encoder!r}"):
        model, report = AutoModel.from_pretrained(
            folder, config=config, ignore_mismatched_sizes=True, output_loading_info=True, **_LOADING
        )
    # Masked-language checkpoints have no pooler, and it is then rightly new.
    lacking = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    lacking += [key for key, *_ in report["mismatched_keys"]]
    # Layers left over mean that config.json describes a shallower model than the weights hold.
    lacking += [key for key in report["unexpected_keys"] if ".layer." in f".{key}" or ".layers." in f".{key}"]
    if lacking:
        raise InputError(
            f"The weights of encoder {encoder!r} do not match its config.json in {len(lacking)} tensors, "
            f"such as {min(lacking)}. Copy the whole folder again."
        )
    return model


def load_masked_model(encoder: str, dropout: float, attention_dropout: float) -> Any:
    """The encoder under its masked-language head, which is new if the folder holds none."""
    body = load_encoder(encoder, dropout=dropout, attention_dropout=attention_dropout)
    with quiet(), hub.loading(f"the masked-language head of encoder {encoder!r}"):
        model, report = AutoModelForMaskedLM.from_pretrained(
            hub.locate(encoder), config=body.config, output_loading_info=True, **_LOADING
        )
    for name in report["missing_keys"]:
        if name.endswith(".bias"):  # transformers leaves Longformer's as whatever the memory held
            torch.nn.init.zeros_(model.get_parameter(name))
    setattr(model, model.base_model_prefix, body)  # its own lacks the pooler, which the classifiers use
    model.tie_weights()
    return model


def blank_encoder(config: dict[str, Any]) -> Any:
    """The same architecture, for saved weights to fill."""
    checked = hub.transformers_config(config, "The model's networks.json")
    return AutoModel.from_config(checked, dtype=torch.float32, trust_remote_code=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Printed, the library's reports and bars would put local paths into notebooks."""
    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
