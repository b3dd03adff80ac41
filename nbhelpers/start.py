"""A notebook's set-up call. A notebook uses what its first cell shows: nothing is remembered."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython

from nbhelpers.cli.folders import working_folder
from nbhelpers.cli.parameters import coerce
from nbhelpers.display import plots, text
from nbhelpers.display.failure import FailureWatch
from nbhelpers.display.text import quote, say, short_path
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.progress import headless
from nbhelpers.study.creating import ADDED
from nbhelpers.study.study import Study

DEMO = "runs/demo"
# Parameters that name something to read. The second kind may be a name or a pattern, so it need not exist.
_FILES = ("reports", "table", "workbook", "uncoded", "model_dir")
_FILES_OR_NAMES = ("dataset", "titles", "earlier", "word_vectors")


def start(namespace: dict[str, Any]) -> None:
    """Set a notebook up, after its parameters cell and any values that papermill injects.

    Gives each parameter its declared type, and refuses a misspelt one. Makes relative paths start from the
    same folder as on the command line, finds the input files, and says which of them and which study are
    used. Sets the look of plots and tables, and in JupyterLab brings any cell that fails into view.

    Args:
        namespace: The notebook's variables.

    Example:
        >>> chapter.start(globals())  # doctest: +SKIP
    """
    if not headless() and "_failure_watch" not in namespace and (shell := get_ipython()):
        namespace["_failure_watch"] = FailureWatch(shell)
    declared = _type_parameters(namespace)

    opened = namespace.setdefault("_opened_in", Path.cwd())
    os.chdir(opened)
    os.chdir(working_folder(namespace.get("study_dir", DEMO)))
    for name in declared:
        if name in _FILES + _FILES_OR_NAMES and namespace[name]:
            namespace[name] = _find(name, namespace[name], opened)
    if "study_dir" in declared:
        text.folders["notebook"] = Path(namespace["study_dir"], "notebooks") if headless() else opened
        _announce({name: namespace[name] for name in declared})

    plots.style()
    pd.set_option("display.precision", 3)
    pd.set_option("display.max_rows", 100)
    pd.set_option("display.max_columns", 40)
    pd.set_option("display.max_colwidth", 100)
    pd.set_option("display.html.use_mathjax", False)  # a label with dollar signs is not an equation
    if headless():  # Hugging Face draws its bars as widgets in any kernel, watched or not
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _type_parameters(namespace: dict[str, Any]) -> list[str]:
    """Give each parameter its declared type, and return their names."""
    # Remembered, so that running this cell again leaves the annotated variables of later cells alone.
    declared = namespace.get("_parameters") or dict(namespace.get("__annotations__", {}))
    namespace["_parameters"] = declared
    if headless():
        injected = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
        refuse_unknown("parameter", re.findall(r"^(\w+) = ", "\n".join(injected), re.MULTILINE), declared)
    for name, annotation in declared.items():
        namespace[name] = coerce(name, namespace[name], annotation)
    return list(declared)


def _find(name: str, value: Any, opened: Path) -> Any:
    """An input's path from the working folder. JupyterLab puts an upload beside the notebooks."""
    if isinstance(value, list):
        return [_find(name, each, opened) for each in value]
    if not isinstance(value, str):
        return value
    folders = [Path()] if value.startswith(("./", ".\\", "..")) else [Path(), opened, Path("notebooks")]
    paths = [folder / Path(value).expanduser() for folder in folders]
    found = list({path.resolve(): path for path in reversed(paths) if path.exists()}.values())
    if len(found) > 1:
        choices = " or ".join(sorted(f"./{Path(os.path.relpath(path)).as_posix()}" for path in found))
        raise InputError(f"Parameter {name!r}: several files are called {value}. Write {choices}.")
    if not found:
        if name in _FILES:
            raise InputError(f"Parameter {name!r}: there is no {value}. Check the path, or upload the file.")
        return value
    path = value if found[0] == paths[0] else os.path.relpath(found[0])
    say(f"`{name}` is {quote(short_path(path))}.")
    return path


def _announce(parameters: dict[str, Any]) -> None:
    """Say which study the notebook uses, if it uses one."""
    only_audits = "earlier" in parameters and parameters.get("workbook")
    if parameters.get("model_dir") or "results_dir" in parameters or only_audits:
        return
    try:
        study = Study.open(parameters["study_dir"])
    except InputError:  # the notebook says so if it needs one
        if "dataset" in parameters:
            say(f"This notebook makes **the study {quote(short_path(parameters['study_dir']))}**.")
        return
    own_file = any(parameters.get(name) for name in ("reports", "workbook", "uncoded"))
    if own_file and study.synthetic and parameters["study_dir"] == DEMO:
        raise InputError(
            f"study_dir is still {DEMO}, whose models know only synthetic reports. Set it to the study that "
            f"01_data_prep made from your own. To try the demo on your file, write ./{DEMO}."
        )
    when = f"on {study.made}" if study.made else "on a date that it does not record,"
    what = "**synthetic reports**" if study.synthetic else quote(study.name)
    if added := study.notes.get(ADDED):
        what += f", with {added:,} more that coders checked"
    say(f"**The study is {quote(short_path(study.path))}**, made {when} from {what}.")
