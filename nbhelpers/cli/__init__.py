"""The `nbhelpers` command: run the notebooks, or copy them out."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from nbhelpers.cli import folders
from nbhelpers.cli.parameters import read_yaml
from nbhelpers.errors import AuditFailed, InputError, NotebookFailed
from nbhelpers.progress import log

_EXIT_STATUS: dict[type, int] = {InputError: 2, AuditFailed: 3}


def main(argv: list[str] | None = None) -> int:
    """Returns the exit status: 0, 1 for a failure, 2 for bad input, 3 for a failed audit, 130 on Ctrl-C."""
    try:
        # On Windows, click would otherwise expand the patterns that a notebook's parameter may hold.
        command(argv, "nbhelpers", standalone_mode=False, windows_expand_args=False)
    except click.UsageError as error:
        error.show()
        return 2
    except (InputError, AuditFailed, NotebookFailed, OSError) as error:
        print(f"nbhelpers: {error}", file=sys.stderr)
        return _EXIT_STATUS.get(type(error), 1)
    except click.Abort:
        return 130
    return 0


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def command() -> None:
    """A study of long clinical document classification, in notebooks."""


def _given(pairs: list[tuple[str, str]], mappings: list[str]) -> dict[str, Any]:
    items = list(pairs)
    for text in mappings:
        mapping = read_yaml(text, "-y")
        if not isinstance(mapping, dict):
            raise InputError(
                f"-y takes names and values, as in '{{epochs: 2, seeds: [0, 1]}}', not {text!r}."
            )
        items += mapping.items()
    given: dict[str, Any] = {}
    for name, value in items:
        if name in given:
            raise InputError(f"Parameter {name!r} is given twice. Give it once; write a list as a,b.")
        given[str(name)] = value
    return given


@command.command(epilog="Example: nbhelpers run 01 06 08 -p study_dir runs/quick -p models keywords")
@click.argument("wanted", nargs=-1, metavar="[NOTEBOOK]...")
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter everywhere.")
@click.option("-y", "mappings", multiple=True, metavar="YAML", help="Set several: '{epochs: 2, seeds: 1}'.")
def run(wanted: list[str], pairs: list[tuple[str, str]], mappings: list[str]) -> None:
    """Execute notebooks in order.

    Give each by number, name or path; by default all run. Executed copies go to STUDY_DIR/notebooks/.
    """
    from nbhelpers.cli import jobs, runner  # lazily, or every notebook would wait two seconds for papermill

    given = _given(pairs, mappings)
    notebooks = list(dict.fromkeys(map(folders.find, wanted))) or folders.available()
    if not notebooks:
        raise InputError("No notebooks here, in ./notebooks or in the package. Install nbhelpers again.")
    planned = jobs.plan(notebooks, given)
    if (folder := folders.working_folder()) != Path.cwd():
        log(f"Relative paths start from {folder}, as they do in JupyterLab.")
        os.chdir(folder)
    failed = None
    for number, job in enumerate(planned, start=1):
        if job.skipped:
            log(f"{job.notebook.stem}: skipped, as none of its models was asked for")
        elif job.lacks_workbook():
            log(f"{job.notebook.stem}: skipped, as no workbook was given")
        else:
            if len(planned) > 1:
                log(f"\n{job.notebook.stem} ({number} of {len(planned)})")
            try:
                runner.run(job)
            except AuditFailed as error:  # the rest still run: this is when retraining is wanted most
                failed = error
    if failed:
        raise failed
    if not wanted:
        copies = planned[0].study_dir / "notebooks"
        log(f"\nDone. Open {copies} in JupyterLab, and start with {planned[0].notebook.stem}.")


@command.command()
@click.argument("folder", type=Path)
def init(folder: Path) -> None:
    """Copy the notebooks into a folder, to read and edit."""
    for path in folders.copy_out(folder):
        log(f"Kept your {path}, which differs from the packaged one. Move it away to get a fresh copy.")
    log(f"The notebooks are in {folder}. From that folder, start `jupyter lab` or `nbhelpers run`.")
