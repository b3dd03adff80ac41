"""A model's folder, which needs no corpus, base encoder or network."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nbhelpers import settings as config
from nbhelpers.analysis.calibration import Calibration
from nbhelpers.errors import InputError, unknown
from nbhelpers.inference.ensemble import Blend, Ensemble
from nbhelpers.inference.model import Model
from nbhelpers.inference.profile import Profile
from nbhelpers.models.task import Task
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.models.view import View
from nbhelpers.storage import digest, file_digest, read_json, read_record, write_json, write_record


def save_model(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True)
    model._view.save(folder)
    if isinstance(model, Ensemble):
        write_json(folder / "weights.json", model._classifier.weights)
        for number, member in enumerate(model._classifier.members):
            save_model(member, folder / f"member-{number}")
    else:
        model._classifier.save(folder)
    settings = config.identity(model._view.settings)
    # Where the encoder or the vectors lay is no business of whoever is given the model.
    settings |= {key: Path(settings[key]).name for key in ("encoder", "word_vectors") if key in settings}
    record = {
        "model": model.name,
        "id": model.id,
        "settings": settings,
        "tasks": [asdict(task) for task in model._tasks.values()],
        "calibrations": [asdict(calibration) for calibration in model._calibrations.values()],
        "profile": asdict(model._profile),
        "files": {name: file_digest(folder / name) for name in file_names(folder)},
    }
    write_record(folder / "model.json", record | {"checksum": digest(record)})


def file_names(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def load_model(path: str | os.PathLike[str], **machine: Any) -> Model:
    """Load an exported model or a run folder. `machine` takes device, precision and tokens_per_pass."""
    folder = Path(path).expanduser()
    if (folder / "run.json").is_file():
        folder /= "model"
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is not a model folder: it has no model.json. Give a run's or an exported one."
        )
    for name in machine.keys() - config.MACHINE:
        raise unknown("machine setting", name, sorted(config.MACHINE))
    config.check(machine)
    record = read_record(folder / "model.json")
    if record.pop("checksum", None) != digest(record):
        raise InputError(f"{folder / 'model.json'} is damaged. Copy or export the model again.")
    for name, checksum in record["files"].items():
        if not (folder / name).is_file() or file_digest(folder / name) != checksum:
            raise InputError(f"{folder / name} is missing or damaged. Copy or export the model again.")
    return _restore(folder, record, {name: value for name, value in machine.items() if value is not None})


def _restore(folder: Path, record: dict[str, Any], machine: dict[str, Any]) -> Model:
    settings = config.restore(record["model"], record["settings"] | machine)
    view, tasks = View.load(folder, settings), {t["name"]: Task(**t) for t in record["tasks"]}
    classifier: Any
    if isinstance(settings, config.NeuralSettings):
        from nbhelpers.models.neural.network import NeuralModel

        classifier = NeuralModel.load(folder, record["model"], settings, tasks, view.pieces)
    elif isinstance(settings, config.TermSettings):
        kind = LinearModel if isinstance(settings, config.LinearSettings) else TreeModel
        classifier = kind.load(folder, settings, list(tasks))
    else:
        weights = read_json(folder / "weights.json")
        count = len(next(iter(weights.values())))
        classifier = Blend([load_model(folder / f"member-{n}", **machine) for n in range(count)], weights)
    calibrations = [Calibration(**calibration) for calibration in record["calibrations"]]
    profile = Profile(**record["profile"])
    make = Ensemble if isinstance(classifier, Blend) else Model
    return make(record["model"], record["id"], view, classifier, list(tasks.values()), calibrations, profile)
