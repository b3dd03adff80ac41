"""From an encoder's name to a folder of its files."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbhelpers.errors import InputError, unknown
from nbhelpers.settings import ENCODERS, HUB_ID, short_name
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
        # "encoders/mine" has the form of a hub id, but beside a folder "encoders" it is a path.
        beside = "/" in name and name not in ENCODERS.values() and folder.parent.is_dir()
        if beside or not HUB_ID.fullmatch(name):
            raise InputError(f"Encoder {encoder!r} is not a folder. Check the path and the working folder.")
        folder = _fetch(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"Encoder {encoder!r} has no config.json. Copy the whole folder again.")
    if not _has_weights(folder):
        raise InputError(f"Encoder {encoder!r} has no model.safetensors or pytorch_model.bin. Copy it again.")
    return folder


def is_here(encoder: str) -> bool:
    """Whether `locate` would do without the network."""
    from huggingface_hub import try_to_load_from_cache

    if encoder not in ENCODERS and Path(encoder).expanduser().is_dir():
        return True
    try:
        config = try_to_load_from_cache(ENCODERS.get(encoder, encoder), "config.json")
    except ValueError:  # no hub id
        return False
    return isinstance(config, str) and _has_weights(Path(config).parent)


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
    for file in (file for pattern in _SMALL_FILES for file in source.glob(pattern)):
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


def transformers_config(folder: Path) -> Any:
    from transformers import CONFIG_MAPPING

    config = read_config(folder)
    if (kind := str(config.pop("model_type"))) not in CONFIG_MAPPING:
        raise InputError(
            f"{folder / 'config.json'} names the model type {kind!r}, which transformers does not know. "
            "Upgrade transformers, or copy the folder again."
        )
    with reading(str(folder), {}):
        return CONFIG_MAPPING[kind](**config)


@contextmanager
def reading(encoder: str, readers: Mapping[str, Callable[[Path], Any]]) -> Iterator[None]:
    """If the block fails, try the encoder's files one by one, and blame only one that fails by itself.

    An interrupt can leave transformers half imported, and it then fails on any folder, in any way.
    """
    try:
        yield
    except Exception as error:
        from huggingface_hub.errors import StrictDataclassError

        for pattern, read in readers.items():
            for file in locate(encoder).glob(pattern):
                file.open("rb").close()  # a lack of permission is no damage, and says so itself
                try:
                    read(file)
                except Exception as fault:  # each format fails with a type of its own
                    message = f"{file.name} of encoder {encoder!r} cannot be read ({fault}). Copy it again."
                    raise InputError(message) from None
        advice = "If a cell was interrupted while transformers was being imported, restart the kernel."
        from_rust = type(error) is Exception
        if from_rust or isinstance(error, ValueError | OSError | StrictDataclassError):
            raise InputError(f"transformers refuses encoder {encoder!r} ({error}). {advice}") from error
        error.add_note(advice)
        raise


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _fetch(repository: str) -> Path:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    failure = "it holds no PyTorch weights"
    for cached in (True, False):
        for weights in _WEIGHTS:
            try:
                if not cached:  # the download's own first request would wait for ever on a silent hub
                    model_info(repository, timeout=10)
                with disable_progress_bars():  # they are widgets, whose state a headless run would save
                    patterns = [*_SMALL_FILES, weights]
                    folder = Path(
                        snapshot_download(repository, allow_patterns=patterns, local_files_only=cached)
                    )
            except ImportError:  # the hub imports late, and this is no fault of the name or the network
                raise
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
