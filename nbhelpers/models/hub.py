"""From an encoder's name to a folder of its files."""

import re
from pathlib import Path
from typing import Any

from nbhelpers.errors import InputError, unknown
from nbhelpers.settings import ENCODERS, short_name
from nbhelpers.storage import digest, file_digest, read_json

# Hub repositories also hold TensorFlow, Flax and ONNX copies, which are gigabytes that we never read.
_SMALL_FILES = [
    "config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
]
_WEIGHTS = ["model*.safetensors*", "pytorch_model*.bin*"]


def locate(encoder: str) -> Path:
    """The folder of a short name, a local folder or a hub id. The network is used only to fill the cache."""
    name = ENCODERS.get(short_name(encoder), encoder)
    folder = Path(name).expanduser()
    if not (name and folder.is_dir()):
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise InputError(f"Encoder {encoder!r} is not a folder. Check the path.")
        folder = _fetch(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"Encoder {encoder!r} has no config.json. Copy the whole folder again.")
    if not _has_weights(folder):
        raise InputError(f"Encoder {encoder!r} has no model.safetensors or pytorch_model.bin. Copy it again.")
    return folder


def fingerprint(encoder: str) -> str:
    """What tells encoders apart: a local folder's contents, wherever it lies, or else the name."""
    folder = Path(encoder).expanduser()
    if encoder in ENCODERS or not folder.is_dir():
        return encoder
    files = sorted({file for pattern in _SMALL_FILES + _WEIGHTS for file in folder.glob(pattern)})
    return digest({file.name: file_digest(file) for file in files})


def read_config(folder: Path) -> dict[str, Any]:
    try:
        # Google's original BERT configs, BlueBERT's among them, name no model type.
        config = {"model_type": "bert", **read_json(folder / "config.json")}
    except (ValueError, TypeError):
        config = {}
    if not isinstance(config.get("vocab_size"), int):
        raise InputError(f"{folder / 'config.json'} does not describe a text encoder. Copy the folder again.")
    return config


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _fetch(repository: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    failure = "it holds no PyTorch weights"
    for cached in (True, False):
        for weights in _WEIGHTS:
            try:
                with disable_progress_bars():  # they are widgets, whose state a headless run would save
                    patterns = [*_SMALL_FILES, weights]
                    folder = Path(
                        snapshot_download(repository, allow_patterns=patterns, local_files_only=cached)
                    )
            except Exception as error:  # the hub's errors and its HTTP client's share no other base
                failure = type(error).__name__
                continue
            if _has_weights(folder):
                return folder
    if "/" not in repository:
        raise unknown("encoder", repository, [*ENCODERS, "a hub id (owner/name)", "a local folder"])
    raise InputError(
        f"Encoder {repository!r} is not a folder here, and could not be fetched from huggingface.co "
        f"({failure}). Check the name or, on an offline machine, give the path of a downloaded copy."
    )
