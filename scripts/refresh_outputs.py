"""Copy the executed notebooks of the default run over notebooks/, ready to commit.

Usage, from the checkout: python scripts/refresh_outputs.py [NOTEBOOK ...]
"""

import re
import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from nbhelpers.cli import folders, jobs
from nbhelpers.errors import InputError


def default_run(notebook: Path) -> NotebookNode:
    """The notebook with the outputs of its executed copy, if that is a whole default run of today's code."""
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
    source = nbformat.read(notebook, as_version=4)
    if [cell.source for cell in code_cells(copy)] != [cell.source for cell in code_cells(source)]:
        raise InputError(f"The code of {notebook.name} was edited after it ran. Run it again.")
    for cell, executed in zip(code_cells(source), code_cells(copy), strict=True):
        if "exercise" not in cell.metadata.get("tags", []):  # those are left for the reader to run
            cell.outputs, cell.execution_count = executed.outputs, executed.execution_count
    return source


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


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
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if "text/html" in data:  # a new clone lacks the files that these links lead to
                data["text/html"] = re.sub(
                    r'<a href="[^"]*" download="[^"]*">(.*?)</a>', r"\1", data["text/html"]
                )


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
