"""Where the notebooks are, and which folder relative paths start from."""

import re
import shutil
from pathlib import Path

from nbhelpers.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parents[1]


def working_folder() -> Path:
    """The current folder, or the checkout when in its notebooks/, where JupyterLab starts a kernel."""
    here = Path.cwd()
    in_checkout = (here.parent / "nbhelpers").is_dir() and (here.parent / "pyproject.toml").is_file()
    return here.parent if here.name == "notebooks" and in_checkout else here


def numbered(folder: Path) -> list[Path]:
    """The study's notebooks in a folder, in order. JupyterLab's `-Copy1` duplicates are not among them."""
    return sorted(path for path in folder.glob("*.ipynb") if re.fullmatch(r"\d\d_\w+", path.stem))


def packaged() -> list[Path]:
    """The notebooks inside a wheel, or beside the package in an editable install."""
    return numbered(_PACKAGE / "notebooks") or numbered(_PACKAGE.parent / "notebooks")


def available() -> list[Path]:
    """The user's own copies if there are any, so that their edits count."""
    return numbered(Path.cwd()) or numbered(Path.cwd() / "notebooks") or packaged()


def find(wanted: str) -> Path:
    """The notebook meant by a number (3, 03), a name (03_bert_pooling, bert_pooling) or a path."""
    path = Path(wanted)
    if path.suffix == ".ipynb" and path.is_file():
        return path.resolve()
    if path.name != wanted:
        raise InputError(f"There is no notebook at {wanted}. Give a number, a name or an .ipynb file's path.")
    name = wanted.removesuffix(".ipynb").zfill(2)
    notebooks = available()
    matches = [each for each in notebooks if name in (each.stem, *each.stem.split("_", 1))]
    if not matches:
        raise unknown("notebook", wanted, (each.stem for each in notebooks))
    if len(matches) > 1:
        raise InputError(f"{wanted!r} could be {' or '.join(each.stem for each in matches)}. Give the name.")
    return matches[0]


def copy_out(folder: Path) -> list[Path]:
    """Copy the packaged notebooks into `folder`. Returns those left alone because they differ there."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = []
    for original in packaged():
        copy = folder / original.name
        if not copy.exists():
            shutil.copyfile(original, copy)
        elif copy.read_bytes() != original.read_bytes():
            kept.append(copy)
    return kept
