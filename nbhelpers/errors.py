"""The one exception that bad input raises, and those by which a notebook stops."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

MOST_LISTED = 60  # a task can have thousands of labels


class _Sentence(Exception):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback, which would bury the message."""
        return [f"{type(self).__name__}: {self}"]


class InputError(_Sentence, ValueError):
    """Bad input. The message names the file, row, column or setting, and the remedy."""


class AuditFailed(_Sentence):
    """Raised by a notebook's last cell, so that `nbhelpers run` ends with a status of its own."""


class NotebookFailed(Exception):
    """A notebook stopped for a reason other than bad input. The message says where to look."""


class NotRun(_Sentence):
    """Shown by a notebook's cell that would have run after one that failed."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among the valid ones, with the nearest that is."""
    by_fold = {choice.casefold(): choice for choice in valid}
    nearest = get_close_matches(str(name).casefold(), by_fold, n=1)
    hint = f" Did you mean {by_fold[nearest[0]]!r}?" if nearest else ""
    choices = list(by_fold.values())
    more = f" and {len(choices) - MOST_LISTED:,} more" if len(choices) > MOST_LISTED else ""
    return InputError(
        f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices[:MOST_LISTED])}{more}."
    )


def refuse_unknown(kind: str, names: Iterable[object], valid: Collection[str]) -> None:
    """Raise `unknown` for the first of these names that is not valid."""
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)
