"""Where the notebooks are, and which folder relative paths start from."""

import os
import re
from pathlib import Path

from nbhelpers.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"\[([^][\n]+)\]\((?:\.\./)*((?:docs|results|data)/[\w.-]+)(#[\w-]+)?\)")


def working_folder(study_dir: str = "runs/demo") -> Path:
    """The folder that relative paths start from, wherever JupyterLab started the kernel.

    That is the current folder, with two exceptions: a checkout's notebooks/, and a study's executed copies.
    """
    here = Path.cwd()
    if here.name != "notebooks":
        return here
    if (here.parent / "nbhelpers").is_dir() and (here.parent / "pyproject.toml").is_file():
        return here.parent
    if not ((here.parent / "study.json").is_file() or any(here.parent.glob("logs/[0-9][0-9]_*.log"))):
        return here
    # Where the copies were made: the folder from which study_dir leads here, or else that of the originals.
    if not Path(study_dir).expanduser().is_absolute():
        for folder in here.parents:
            if (folder / study_dir).resolve() == here.parent:
                return folder
    above = here.parent.parents
    homes = (folder for folder in above if numbered(folder) or numbered(folder / "notebooks"))
    return next(homes, above[0])


def relink(notebook: str, folder: Path, home: Path) -> str:
    """A notebook's text with its links to the manual in `home` made right for a copy in `folder`.

    A link that JupyterLab could not follow from there becomes the page's name.
    """

    def relinked(link: re.Match[str]) -> str:
        words, page, anchor = link.groups("")
        if not ((home / page).is_file() and folder.resolve().is_relative_to(home.resolve())):
            return f"{words} (`{page}`)"
        address = Path(os.path.relpath(home.resolve() / page, folder.resolve())).as_posix()
        return f"[{words}]({address}{anchor})"

    return _LINK.sub(relinked, notebook)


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
    """Copy the packaged notebooks and manual into `folder`. Returns those left alone as they differ there."""
    originals = packaged()
    if not originals:
        return []
    source = originals[0].parents[1]
    kept = []
    for original in [*sorted(source.glob("docs/**/*.*")), *originals]:
        content = original.read_bytes()
        copy = folder / original.relative_to(source)
        if original in originals:
            content = relink(content.decode(), folder, folder).encode()
            copy = folder / original.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        elif copy.read_bytes() != content:
            kept.append(copy)
    return kept
