"""From an encoder's name to a folder of its files."""

import fnmatch
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from nbhelpers.errors import InputError, unknown
from nbhelpers.settings import ENCODERS, HUB_ID, short_name
from nbhelpers.storage import digest, file_digest, read_json

# Hub repositories also hold TensorFlow, Flax and ONNX copies, which are gigabytes that we never read.
_OPTIONS = ["config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]
_VOCABULARIES = ["vocab.*", "tokenizer.json", "[!.]*.model"]
_SAFETENSORS, _TORCH_WEIGHTS = "model*.safetensors*", "pytorch_model*.bin*"
_WEIGHTS = [_SAFETENSORS, _TORCH_WEIGHTS]
_NOT_ARCHITECTURE = re.compile(
    r"^(model_type|transformers_weights|return_dict)$|auto_map|_implementation|_config$|_path$"
)
_HUB_SECONDS = 10


def locate(encoder: str, *, download: bool = True) -> Path:
    """The folder of a local path, a short name or a hub id. The network is used only to fill the cache."""
    if folder := _local(encoder):
        return folder
    repository = ENCODERS.get(short_name(encoder), encoder)
    if not HUB_ID.fullmatch(repository):
        raise InputError(
            f"Encoder {encoder!r} is not a folder with a config.json. Check the path and the working folder, "
            "or copy the whole folder again."
        )
    if not (folder := _cached(repository)) and not download:
        raise InputError(f"Encoder {encoder!r} is not on this machine. Pass download=True.")
    return folder or _fetch(repository)


def fingerprint(encoder: str) -> str:
    """What tells encoders apart: a local folder's contents, wherever it lies, or else the name."""
    if not (folder := _local(encoder)):
        return encoder
    files = _matching(folder, _OPTIONS + _VOCABULARIES + _WEIGHTS)
    return digest({file.name: file_digest(file) for file in files})


def read_config(folder: Path) -> Any:
    """A folder's configuration, as transformers' own."""
    file = folder / "config.json"
    with loading(str(file)):
        # Google's original BERT configs, BlueBERT's among them, name no model type.
        stored = {"model_type": "bert", **read_json(file)}
    return transformers_config(stored, file)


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
    except PermissionError:
        raise
    except Exception as error:
        # Here torch's own message advises turning off the check that keeps a file from running code.
        reason = "it is not a file of plain weights" if isinstance(error, UnpicklingError) else error
        raise InputError(
            f"transformers cannot load {what} ({reason}). Copy the folder again. A Git clone holds only "
            "pointers to its large files until you run `git lfs pull`. If a cell was interrupted while "
            "transformers was being imported, restart the kernel."
        ) from None


def _local(encoder: str) -> Path | None:
    """As in transformers, a folder comes before the hub's repository of the same name."""
    folder = Path(encoder).expanduser()
    return folder if encoder and (folder / "config.json").is_file() else None


def _matching(folder: Path, patterns: list[str]) -> set[Path]:
    return {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}


def _cached(repository: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json")
    except ValueError:  # no hub id
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    whole = _matching(folder, _VOCABULARIES) and _matching(folder, _WEIGHTS)  # a download may have broken off
    return folder if whole else None


def _fetch(repository: str) -> Path:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        # With a time limit, since the download's own first request would wait for ever on a silent hub.
        files = [file.rfilename for file in model_info(repository, timeout=_HUB_SECONDS).siblings or []]
        weights = _SAFETENSORS if fnmatch.filter(files, _SAFETENSORS) else _TORCH_WEIGHTS
        with disable_progress_bars():  # they are widgets, whose state a headless run would save
            return Path(snapshot_download(repository, allow_patterns=[*_OPTIONS, *_VOCABULARIES, weights]))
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
