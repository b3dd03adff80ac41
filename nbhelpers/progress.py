"""Progress bars for a person at a notebook, plain lines for a batch job."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, TextIO, TypeVar

T = TypeVar("T")


def headless() -> bool:
    """False in a live notebook; True under papermill and outside any kernel.

    JupyterLab sends each cell with `allow_stdin`, since someone is there to answer `input()`; nbclient,
    which papermill drives, never does. Environment variables would not tell the two apart: a batch job
    started from a JupyterLab terminal inherits them.
    """
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython.get_ipython(), "kernel", None) if ipython else None
    if kernel is None:
        return True
    request = kernel.get_parent("shell")
    # A widget's message can only come from a browser.
    from_widget = request.get("msg_type") == "comm_msg"
    return not (from_widget or request.get("content", {}).get("allow_stdin", False))


def bar(iterable: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """The same items, with a bar when live. It is text that wipes itself: a widget would be saved, dead."""
    if headless():
        return iterable
    from tqdm import tqdm

    return tqdm(iterable, desc=description, total=total, leave=False, file=sys.stdout, position=0)


def show_widget(widget: Any) -> None:
    """A widget lives only as long as its kernel, and a saved notebook cannot say so in its place."""
    from IPython.display import Markdown, display

    display(Markdown("*If there is no widget below, or an error in its place, run the notebook to here.*"))
    display(widget)


def log(message: str) -> None:
    """One plain line, flushed so that a job's log shows it at once."""
    print(printable(message, sys.stdout), flush=True)


@cache
def log_once(message: str, about: object = None) -> None:
    log(message)


def printable(text: str, stream: TextIO) -> str:
    """Letters that a stream cannot take become escapes. Redirected on Windows, output is in a code page."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
