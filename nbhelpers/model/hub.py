"""From an encoder's name to a folder of its files."""

import fnmatch
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbhelpers.errors import InputError, unknown
from nbhelpers.settings import ENCODERS, HUB_ID, short_name
from nbhelpers.storage import digest, file_digest, read_json, refuse_links_out

# Hub repositories also hold TensorFlow, Flax and ONNX copies, which are gigabytes that we never read.
_SMALL_FILES = [
    "config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
]
_SAFETENSORS, _TORCH_WEIGHTS = "model*.safetensors*", "pytorch_model*.bin*"
_WEIGHTS = [_SAFETENSORS, _TORCH_WEIGHTS]
_NOT_ARCHITECTURE = re.compile(
    r"^model_type$|auto_map|_implementation|_config$|_path$|^transformers_weights$"
)


def locate(encoder: str) -> Path:
    """The folder of a short name, a local folder or a hub id. The network is used only to fill the cache."""
    name = ENCODERS.get(short_name(encoder), encoder)
    folder = Path(name).expanduser()
    if not (name and folder.is_dir()):
        # "encoders/mine" has the form of a hub id, but beside a folder "encoders" it is a path.
        beside = "/" in name and name not in ENCODERS.values() and folder.parent.is_dir()
        if beside or not HUB_ID.fullmatch(name):
            raise InputError(f"Encoder {encoder!r} is not a folder. Check the path and the working folder.")
        folder = _cached(name) or _fetch(name)
    # The hub's cache keeps a repository's files in blobs/, and links to them from snapshots/<commit>/.
    in_cache = folder.resolve().parent.name == "snapshots"
    refuse_links_out(folder, folder.resolve().parents[1] if in_cache else folder)
    if not (folder / "config.json").is_file():
        raise InputError(f"Encoder {encoder!r} has no config.json. Copy the whole folder again.")
    if not _has_weights(folder):
        raise InputError(f"Encoder {encoder!r} has no model.safetensors or pytorch_model.bin. Copy it again.")
    return folder


def is_here(encoder: str) -> bool:
    """Whether `locate` would do without the network."""
    if encoder not in ENCODERS and Path(encoder).expanduser().is_dir():
        return True
    return _cached(ENCODERS.get(encoder, encoder)) is not None


def fingerprint(encoder: str) -> str:
    """What tells encoders apart: a local folder's contents, wherever it lies, or else the name."""
    folder = Path(encoder).expanduser()
    if encoder in ENCODERS or not folder.is_dir():
        return encoder
    files = sorted({file for pattern in _SMALL_FILES + _WEIGHTS for file in folder.glob(pattern)})
    return digest({file.name: file_digest(file) for file in files})


def copy_without_weights(encoder: str, target: Path) -> None:
    source = locate(encoder)
    target.mkdir()
    for pattern in _SMALL_FILES:
        for file in source.glob(pattern):
            shutil.copyfile(file, target / file.name)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        # Google's original BERT configs, BlueBERT's among them, name no model type.
        config = {"model_type": "bert", **read_json(folder / "config.json")}
    except (ValueError, TypeError):
        config = {}
    if not isinstance(config.get("vocab_size"), int):
        raise InputError(f"{folder / 'config.json'} does not describe a text encoder. Copy the folder again.")
    return config


def transformers_config(config: Mapping[str, Any], source: object) -> Any:
    """A stored configuration as transformers' own, less whatever would fetch code or open another file."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if (kind := str(config.get("model_type"))) not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise InputError(
            f"{source} names the model type {kind!r}, which is no BERT-like encoder that transformers knows. "
            "A folder's own code is never run. Upgrade transformers, or copy the folder again."
        )
    plain = {key: value for key, value in config.items() if not _NOT_ARCHITECTURE.search(key)}
    with loading(str(source)):
        return CONFIG_MAPPING[kind](**plain)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Add the remedy to whatever transformers raises: each of its formats fails with a type of its own."""
    try:
        yield
    except (ImportError, PermissionError):
        raise
    except Exception as error:
        raise InputError(
            f"transformers cannot load {what} ({error}). Copy the folder again or, if a cell was "
            "interrupted while transformers was being imported, restart the kernel."
        ) from error


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _cached(repository: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json")
    except ValueError:  # no hub id
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_vocabulary = any(folder.glob("vocab.*")) or (folder / "tokenizer.json").exists()
    return folder if has_vocabulary and _has_weights(folder) else None  # a download may have broken off


def _fetch(repository: str) -> Path:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        # With a time limit, since the download's own first request would wait for ever on a silent hub.
        files = [file.rfilename for file in model_info(repository, timeout=10).siblings or []]
        weights = _SAFETENSORS if fnmatch.filter(files, _SAFETENSORS) else _TORCH_WEIGHTS
        with disable_progress_bars():  # they are widgets, whose state a headless run would save
            return Path(snapshot_download(repository, allow_patterns=[*_SMALL_FILES, weights]))
    except Exception as error:  # the hub's errors and its HTTP client's share no other base
        if "/" not in repository:
            raise unknown(
                "encoder", repository, [*ENCODERS, "a hub id (owner/name)", "a local folder"]
            ) from None
        raise InputError(
            f"Encoder {repository!r} is not a folder here, and could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the name or, on an offline machine, give the path of a "
            "downloaded copy."
        ) from error
