"""A model's folder, which needs no corpus, base encoder or network."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nbhelpers import settings as config
from nbhelpers.analysis.calibration import Calibration
from nbhelpers.errors import InputError, unknown
from nbhelpers.inference.model import Model
from nbhelpers.inference.profile import Profile
from nbhelpers.models import catalogue
from nbhelpers.models.family import FAMILIES
from nbhelpers.models.task import Task
from nbhelpers.models.view import View
from nbhelpers.storage import digest, file_digest, folder_digests, read_record, write_record

_REMEDY = "Copy it again, or train and export the model again."


def save_model(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True)
    model.view.save(folder)
    model.classifier.save(folder)
    settings = config.identity(model.view.settings)
    # Where the encoder or the vectors lay is no business of whoever is given the model.
    settings |= {key: Path(settings[key]).name for key in ("encoder", *model.view.settings.files)}
    record = {
        "model": model.name,
        "family": model.family,
        "id": model.id,
        "settings": settings,
        "tasks": [asdict(task) for task in model.specs.values()],
        "calibrations": [asdict(calibration) for calibration in model.calibrations.values()],
        "profile": asdict(model.profile),
        "files": folder_digests(folder),
    }
    write_record(folder / "model.json", record | {"checksum": digest(record)})


def model_record(folder: Path, *, check_files: bool) -> dict[str, Any]:
    """What model.json holds, if it is whole."""
    record = read_record(folder / "model.json")
    if record.pop("checksum", None) != digest(record):
        raise InputError(f"{folder / 'model.json'} is damaged. {_REMEDY}")
    for name, checksum in record["files"].items() if check_files else ():
        if not (folder / name).is_file() or file_digest(folder / name) != checksum:
            raise InputError(f"{folder / name} is missing or damaged. {_REMEDY}")
    return record


def load_model(path: str | os.PathLike[str], **machine: Any) -> Model:
    """Load an exported model or a run folder. `machine` takes device, precision and tokens_per_pass."""
    folder = Path(path).expanduser()
    if (folder / "run.json").is_file():
        if "answers" in (run := read_record(folder / "run.json")):
            raise InputError(
                f"{run['name']} holds predictions only. It can be scored and compared, but has no model to "
                "load, export, explain or join to an ensemble."
            )
        folder /= "model"
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is not a model folder: it has no model.json. Give a run's or an exported one."
        )
    for name in machine.keys() - config.MACHINE:
        raise unknown("machine setting", name, sorted(config.MACHINE))
    catalogue.check(machine)
    machine = {name: value for name, value in machine.items() if value is not None}
    record = model_record(folder, check_files=True)
    name, recipe = record["model"], catalogue.CATALOGUE.get(record["model"])
    if recipe is None or recipe.family != record.get("family", recipe.family):
        raise InputError(
            f"The model {name!r} has a head of its author's own. First call "
            f"nb.register_model({name!r}, body={record.get('family')!r}, head=...) with that head."
        )
    family = FAMILIES[recipe.family]
    view = View.load(folder, family.settings.of(record["settings"] | machine))
    tasks = {task["name"]: Task(**task) for task in record["tasks"]}
    classifier = family.load(folder, name, view, list(tasks.values()), machine)
    calibrations = {
        task: Calibration(**each) for task, each in zip(tasks, record["calibrations"], strict=True)
    }
    return Model(
        name, record["id"], recipe.family, view, classifier, tasks, calibrations, Profile(**record["profile"])
    )
