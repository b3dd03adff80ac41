"""A model's folder, which needs no corpus, base encoder or network."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from nbhelpers import migrate, storage
from nbhelpers import settings as config
from nbhelpers.analysis.calibration import Calibration
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.classifier import Stored
from nbhelpers.model.doubts import Doubts
from nbhelpers.model.model import Model
from nbhelpers.model.novelty import Profile
from nbhelpers.model.task import Task
from nbhelpers.model.view import View
from nbhelpers.progress import log
from nbhelpers.storage import StrPath, digest
from nbhelpers.study import catalogue
from nbhelpers.study.catalogue import FAMILIES

_REMEDY = "Copy it again, or train and export the model again."
RECALIBRATED = "calibrations.json"  # beside a run's model, which itself stays as it was stored
_AS_THEY_ARE = ("family", "facilities", "synthetic", "uncertified")  # of a model, in its record
LOWER = ("int8", "bfloat16")
PRECISIONS = ("auto", "float32", *LOWER)


def save_model(model: Model, folder: Path) -> None:
    """A new model, which has no id yet, gets one from all that is written here."""
    folder.mkdir(parents=True)
    model.view.save(folder)
    model.classifier.save(folder)
    save_file(model.doubt_rules.arrays(), folder / "doubts.safetensors")
    settings = config.identity(model.view.settings)
    # Where the encoder or the vectors lay is no business of whoever is given the model.
    settings |= {key: Path(settings[key]).name for key in ("encoder", *model.view.settings.files)}
    record = {
        "model": model.name,
        "settings": settings,
        "tasks": [asdict(task) for task in model.specs.values()],
        "calibrations": [asdict(calibration) for calibration in model.calibrations.values()],
        "profile": asdict(model.profile),
        **{key: getattr(model, key) for key in _AS_THEY_ARE},
        "files": storage.folder_digests(folder),
    }
    record["id"] = model.id or f"{re.sub('[^A-Za-z0-9]+', '-', model.name)}-{digest(record)[:12]}"
    write_checked(folder / "model.json", record)


def write_checked(path: Path, record: dict[str, Any]) -> None:
    storage.write_record(path, record | {"checksum": digest(record)})


def _read_checked(path: Path, remedy: str) -> dict[str, Any]:
    record = storage.read_record(path)
    checksum = record.pop("checksum", None)
    if checksum != digest({key: value for key, value in record.items() if key != "format"}):
        raise InputError(f"{path} is damaged. {remedy}")
    return record


def model_record(folder: Path, *, check_files: bool) -> dict[str, Any]:
    """What model.json holds, if it is whole."""
    record = _read_checked(folder / "model.json", _REMEDY)
    if check_files:
        for name, checksum in record["files"].items():
            file = folder / name
            inside = file.is_relative_to(folder) and ".." not in Path(name).parts
            if not (inside and file.is_file() and storage.file_digest(file) == checksum):
                raise InputError(f"{file} is missing or damaged. {_REMEDY}")
    return migrate.model_record(record, folder)


def certified_record(folder: Path, *, check_files: bool) -> dict[str, Any]:
    """The same with only valid cut-offs: the newest, if the run round it was recalibrated."""
    run, recalibrated = folder.parent, None
    if (run / "run.json").is_file() and (run / RECALIBRATED).exists():
        recalibrated = _read_checked(run / RECALIBRATED, "Delete it, and recalibrate the run again.")
    return migrate.with_valid_cutoffs(model_record(folder, check_files=check_files), recalibrated, folder)


def load_model(path: StrPath, **machine: Any) -> Model:
    """Load a trained model, checking every file against its hash.

    Args:
        path: An exported folder, or a run's `path`.
        **machine: `device`, `tokens_per_pass` and `precision`. With "int8" or "bfloat16" an encoder predicts
            faster and less exactly. Where it cannot, a line says why, and it predicts as usual.

    Returns:
        The model.

    Example:
        >>> model = nb.load_model(run.path, device="cpu")
    """
    folder = Path(path).expanduser()
    if (folder / "run.json").is_file():
        if "answers" in (run := storage.read_record(folder / "run.json")):
            raise InputError(
                f"{run['name']} holds predictions only. It can be scored and compared, but has no model to "
                "load, export, explain or join to an ensemble."
            )
        folder /= "model"
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is not a model folder: it has no model.json. Give a run's or an exported one."
        )
    refuse_unknown("machine setting", machine, sorted(config.MACHINE))
    machine = {name: value for name, value in machine.items() if value is not None}
    refuse_unknown("precision", [machine.get("precision", "auto")], PRECISIONS)
    lower = machine.pop("precision") if machine.get("precision") in LOWER else None
    catalogue.check(machine)
    record = certified_record(folder, check_files=True)
    name = record["model"]
    recipe = catalogue.CATALOGUE.get(record["model"])
    if recipe is None or recipe.family != record["family"]:
        raise InputError(
            f"The model {name!r} has a head of its author's own. First call "
            f"nb.register_model({name!r}, body={record['family']!r}, head=...) with that head."
        )
    family = FAMILIES[recipe.family]
    view = View.load(folder, family.settings.of(record["settings"] | machine))
    tasks = [Task(**task) for task in record["tasks"]]
    calibrations = [Calibration(**each) for each in record["calibrations"]]
    model = Model(
        name=name,
        view=view,
        classifier=family.load(folder, Stored(name, view, tasks, machine)),
        specs={task.name: task for task in tasks},
        calibrations={task.name: each for task, each in zip(tasks, calibrations, strict=True)},
        profile=Profile(**record["profile"]),
        doubt_rules=Doubts.from_arrays(migrate.doubt_arrays(record, folder)),
        **{key: record[key] for key in ("id", *_AS_THEY_ARE)},
    )
    if lower and (reason := model.lower(lower)):
        log(f"{name} predicts as usual, not in {lower}: {reason}.")
    return model


def export_model(model: Model, path: StrPath) -> Path:
    """Write a model into a new or empty folder. One that holds this very model is left as it is."""
    folder = Path(path).expanduser()
    if not folder.is_file() and all(map(storage.is_litter, folder.glob("*"))):
        with storage.filled(folder, "model.json") if folder.is_dir() else storage.staged(folder) as draft:
            save_model(model, draft)
        return folder
    try:
        there = load_model(folder)
    except InputError:
        there = None
    if there is None or _marks(there) != _marks(model):
        raise InputError(f"{path} already holds something else. Export to a new folder, or delete that one.")
    if there.calibrations != model.calibrations:
        raise InputError(f"{path} holds this model with its earlier cut-offs. Export to a new folder.")
    return folder


def _marks(model: Model) -> list[Any]:
    """An id may name only the request, so the confidence must tell such models apart."""
    return [model.id, model.specs, model.profile, [each.slope for each in model.calibrations.values()]]
