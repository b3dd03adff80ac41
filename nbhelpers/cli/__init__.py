"""The `nbhelpers` command: run the notebooks, or copy them out."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from nbhelpers.cli import folders
from nbhelpers.cli.parameters import read_yaml
from nbhelpers.errors import AuditFailed, InputError
from nbhelpers.progress import log

_EXIT_STATUS: dict[type, int] = {InputError: 2, AuditFailed: 3}


def main(argv: list[str] | None = None) -> int:
    """Returns the exit status: 0, 1 for a failure, 2 for bad input, 3 for a failed audit, 130 on Ctrl-C."""
    arguments = _parser().parse_args(argv)
    from nbhelpers.cli import runner  # lazily, or every notebook would spend two seconds importing papermill

    try:
        if arguments.command == "init":
            _init(arguments.folder)
        else:
            _run(arguments.notebooks, _given(arguments.pairs, arguments.mappings))
    except (InputError, AuditFailed, runner.NotebookFailed, OSError) as error:
        print(f"nbhelpers: {error}", file=sys.stderr)
        return _EXIT_STATUS.get(type(error), 1)
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nbhelpers", description="A study of long clinical document classification, in notebooks."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="execute the notebooks in order",
        description="Execute notebooks in order. Executed copies go to STUDY_DIR/notebooks/.",
        epilog="example: nbhelpers run 01 06 08 -p study_dir runs/quick -p models tfidf,keywords",
    )
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)")
    run.add_argument(
        "-p",
        dest="pairs",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in every notebook that declares it",
    )
    run.add_argument(
        "-y",
        dest="mappings",
        action="append",
        default=[],
        metavar="YAML",
        help="set several, as in '{epochs: 2, seeds: [0, 1]}'",
    )
    init = commands.add_parser("init", help="copy the notebooks into a folder, to read and edit")
    init.add_argument("folder", type=Path, metavar="FOLDER")
    return parser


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


def _run(wanted: list[str], given: dict[str, Any]) -> None:
    from nbhelpers.cli import jobs, runner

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


def _init(folder: Path) -> None:
    for path in folders.copy_out(folder):
        log(f"Kept your {path}, which differs from the packaged one. Move it away to get a fresh copy.")
    log(f"The notebooks are in {folder}. From that folder, start `jupyter lab` or `nbhelpers run`.")
