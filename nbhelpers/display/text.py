"""Sentences and links in a notebook's output, in which users' names stay text."""

import os
import re
from html import escape
from pathlib import Path
from urllib.parse import quote as quote_url

from IPython.display import HTML, Markdown, display

from nbhelpers.storage import StrPath

folders: dict[str, Path] = {}  # "notebook": where this notebook is read, which `chapter.start` records


def say(markdown: str) -> None:
    """Display a sentence computed from the results.

    Args:
        markdown: The sentence. Pass users' names through `quote`.

    Example:
        >>> chapter.say(f"The best run is **{chapter.quote(run.name)}**.")
    """
    display(Markdown(markdown))


def quote(name: object) -> str:
    """Make a name safe for a sentence.

    Args:
        name: A task, a label or a file's name.

    Returns:
        A Markdown code span, in which HTML, Markdown and math stay text.

    Example:
        >>> chapter.quote("<site>")
        '`<site>`'
    """
    text = " ".join(str(name).split()) or " "
    ticks = fence(text, shortest=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def fence(text: str, shortest: int) -> str:
    """More backticks than any run in the text, so that nothing in it can close the fence."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def short_path(path: StrPath) -> str:
    """A path from the working folder, or only its last name: notebooks are shared, outputs and all."""
    whole = Path(path).expanduser().resolve()
    return whole.relative_to(Path.cwd()).as_posix() if whole.is_relative_to(Path.cwd()) else whole.name


def link(path: StrPath, words: str = "Saved as") -> None:
    """Display a file's name, as a link that downloads it if it lies in the working folder.

    Args:
        path: The file.
        words: What stands before its name.

    Example:
        >>> chapter.link(study.path / "scores.csv", "The scores are in")
    """
    whole = Path(path).expanduser().resolve()
    name = f"<code>{escape(short_path(path))}</code>"
    notebook = folders.get("notebook", Path()).resolve()
    if whole.is_relative_to(Path.cwd()) and notebook.is_relative_to(Path.cwd()):
        address = quote_url(Path(os.path.relpath(whole, notebook)).as_posix())
        name = f'<a href="{address}" download="{escape(whole.name)}">{name}</a>'
    display(HTML(f'<p class="tex2jax_ignore mathjax_ignore">{escape(words)} {name}.</p>'))
