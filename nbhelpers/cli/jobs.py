"""From a command line to a checked list of jobs: which notebook runs with which values, saved where."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat

from nbhelpers import settings
from nbhelpers.cli import folders
from nbhelpers.cli.parameters import Parameter, coerce, declarations
from nbhelpers.errors import InputError, refuse_unknown, unknown
from nbhelpers.study import catalogue
from nbhelpers.study.study import Study


@dataclass
class Job:
    notebook: Path
    declared: dict[str, Parameter]
    given: dict[str, Any] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.declared.items()} | self.given

    @property
    def skipped(self) -> bool:
        """Whether all the models asked for went to other notebooks."""
        return self.given.get("models") == []

    def lacks_workbook(self) -> bool:
        """Whether it has nothing to work on: only on the synthetic corpus are coders' entries made up."""
        if "workbook" not in self.declared or any(map(self.values.get, ("workbook", "uncoded", "task"))):
            return False
        return (self.study_dir / "study.json").is_file() and not Study.open(self.study_dir).synthetic

    @property
    def study_dir(self) -> Path:
        return Path(self.values["study_dir"])

    @property
    def name(self) -> str:
        """The name of the executed copy and the log: different for jobs that do different work."""
        changed = {
            name: value
            for name, value in sorted(self.given.items())
            if name != "study_dir" and value != self.declared[name].default
        }
        # The notebook that takes `dataset` defines the study, and a folder holds only one study.
        if not changed or "dataset" in self.declared:
            return self.notebook.stem
        exact = json.dumps(changed, sort_keys=True)
        hint = "-".join(re.findall("[a-z0-9_]+", exact.lower()))[:24].rstrip("-")
        return f"{self.notebook.stem}-{hint}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def declared_in(notebook: Path) -> dict[str, Parameter]:
    """The declarations of the cell tagged `parameters`."""
    try:
        cells = nbformat.read(notebook, as_version=4).cells
        tagged = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
        declared = declarations(tagged[0].source) if tagged else {}
    except (ValueError, nbformat.ValidationError) as error:
        raise InputError(f"{notebook.name}: {error}") from None
    if "study_dir" not in declared:
        raise InputError(f"{notebook.name} needs a cell tagged `parameters` that declares `study_dir: str`.")
    return declared


def plan(notebooks: list[Path], given: dict[str, Any]) -> list[Job]:
    """One job a notebook. Raises InputError for any bad name or value, so that none starts in vain."""
    jobs = [Job(notebook, declared_in(notebook)) for notebook in notebooks]
    for name, value in given.items():
        takers = [job for job in jobs if name in job.declared]
        if not takers:
            raise _undeclared(name, jobs)
        for job in takers:
            job.given[name] = coerce(name, value, job.declared[name].annotation)
    for job in jobs:
        _check(job.values)
        if job.skipped:
            raise InputError("Parameter 'models' is empty. Name at least one model, or leave it out.")
    _deal_models([job for job in jobs if job.given.get("models") and job.declared["models"].default])
    return jobs


def _undeclared(name: str, jobs: list[Job]) -> InputError:
    for other in folders.available():
        if name in declared_in(other):
            return InputError(
                f"Parameter {name!r} belongs to {other.stem}, which this command does not run. "
                "Add that notebook, or leave the parameter out."
            )
    return unknown("parameter", name, (declared for job in jobs for declared in job.declared))


def _check(values: dict[str, Any]) -> None:
    refuse_unknown("model", values.get("models") or [], catalogue.CATALOGUE)
    if values.get("preset") is not None:
        settings.read_preset(values["preset"])
    shortcuts = {name: values[name] for name in ("epochs", "learning_rate") if values.get(name) is not None}
    catalogue.check((values.get("settings") or {}) | shortcuts)


def _deal_models(jobs: list[Job]) -> None:
    """Each model goes to the notebooks that are about it, or failing that to the first."""
    at_home = {model for job in jobs for model in job.declared["models"].default}
    for job in jobs:
        own = job.declared["models"].default
        job.given["models"] = [
            model
            for model in job.given["models"]
            if model in own or (job is jobs[0] and model not in at_home)
        ]
