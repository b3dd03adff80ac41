"""Copy the executed notebooks of the default run over notebooks/, ready to commit.

Usage, from the checkout: python scripts/refresh_outputs.py [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from nbhelpers.cli import folders, jobs
from nbhelpers.errors import InputError


def default_run(notebook: Path) -> NotebookNode:
    """The executed copy without injected cells, if it is a whole default run of today's source."""
    job = jobs.Job(notebook, jobs.declared_in(notebook))
    path = job.study_dir / "notebooks" / notebook.name
    if not path.is_file():
        raise InputError(f"{path} is missing. Run `make study` first.")
    copy = nbformat.read(path, as_version=4)
    record = copy.metadata.get("papermill", {})
    changed = [name for name, value in record.get("parameters", {}).items() if value != job.values.get(name)]
    if changed:
        raise InputError(
            f"{path} ran with another {', '.join(changed)}. Delete {job.study_dir} and run again."
        )
    if record.get("exception") or not record.get("end_time"):
        raise InputError(f"{path} did not finish. Run `make study` again.")
    copy.cells = [cell for cell in copy.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    if [cell.source for cell in copy.cells] != [cell.source for cell in nbformat.read(notebook, 4).cells]:
        raise InputError(
            f"{notebook.name} was edited after it ran. Run it again, or the edits would be lost."
        )
    return copy


def strip(copy: NotebookNode) -> None:
    """Drop what differs from one run or machine to the next."""
    copy.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    for cell in copy.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)


def main(wanted: list[str]) -> None:
    everything = folders.numbered(Path("notebooks"))
    copies = {path: default_run(path) for path in map(folders.find, wanted or map(str, everything))}
    # The parameters of the notebook that makes the study decide what the later ones show.
    if any(not path.name.startswith(("00", "18")) for path in copies):
        default_run(next(path for path in everything if path.name.startswith("01")))
    for path, copy in copies.items():
        strip(copy)
        nbformat.write(copy, path)
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
