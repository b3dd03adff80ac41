"""Make a failed Run All plain. Left alone, JupyterLab rests on the last cell, as it does after a success."""

import time
from typing import Any

from IPython.display import Javascript, display

from nbhelpers.errors import NotRun

# JupyterLab scrolls to the last cell when the run ends, so this waits for that. Cells out of view have only
# an estimated height, so it aims more than once.
_SCROLL = """for (const delay of [300, 800, 1500])
    setTimeout(() => element.parentElement?.parentElement?.scrollIntoView({block: "center"}), delay);"""
_IN_FLIGHT_SECONDS = 1.0


class FailureWatch:
    """Brings a failed cell into view, and keeps the cells after it from running on an earlier run's values.

    The kernel drops only the cells that have reached it. After a quick failure, some are still on their way.
    """

    def __init__(self, shell: Any) -> None:
        self.refuse_until = 0.0
        shell.input_transformers_post.append(self.before_cell)
        shell.events.register("post_run_cell", self.after_cell)

    def before_cell(self, lines: list[str]) -> list[str]:
        if time.monotonic() < self.refuse_until:
            raise NotRun("The cell before this one failed, or one above it. Mend that, and run again.")
        return lines

    def after_cell(self, result: Any) -> None:
        if result is None or result.success:
            return
        self.refuse_until = time.monotonic() + _IN_FLIGHT_SECONDS
        if not isinstance(result.error_before_exec, NotRun):
            display(Javascript(_SCROLL))
