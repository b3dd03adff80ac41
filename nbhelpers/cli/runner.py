"""Execute one notebook with papermill, keeping the executed copy and a log in the study folder."""

import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import papermill
import zmq
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from nbhelpers.cli.folders import relink
from nbhelpers.cli.jobs import Job
from nbhelpers.errors import AuditFailed, InputError, NotebookFailed
from nbhelpers.progress import printable
from nbhelpers.storage import claimed, make_folder, sweep

_KERNEL_START_SECONDS = 600  # papermill's one minute is too short for a busy machine
_LONGEST_SOCKET_PATH = 100  # bytes; the limit is 103 on macOS, and Jupyter appends a short number


class _OwnKernel(AsyncKernelManager):
    """With no folder to search for kernelspecs, `python3` can only mean this interpreter."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **kwargs)


class _Tee:
    """Where papermill sends what the cells print: to the terminal and to the log."""

    def __init__(self, *streams: TextIO) -> None:
        self.streams = streams

    def write(self, text: str) -> None:
        for stream in self.streams:
            stream.write(printable(text, stream))

    def flush(self) -> None:
        for stream in self.streams:
            stream.flush()


def run(job: Job) -> None:
    """The copy gets its final name only on success, so a failure never replaces a finished one."""
    copies, logs = job.study_dir / "notebooks", job.study_dir / "logs"
    for folder in (copies, logs):
        make_folder(folder)
    running = copies / f"{job.name}.running-{secrets.token_hex(3)}.ipynb"
    failed = copies / f"{job.name}.failed.ipynb"
    finished = copies / f"{job.name}.ipynb"
    started = time.monotonic()
    with _closed_to_others(), claimed(running), (logs / f"{job.name}.log").open("a", encoding="utf-8") as log:
        out = _Tee(sys.stdout, log)

        def report(outcome: str, copy: Path) -> None:
            executed = running.read_text(encoding="utf-8")
            running.write_text(relink(executed, copies, Path.cwd()), encoding="utf-8")
            failed.unlink(missing_ok=True)
            running.replace(copy)
            seconds = time.monotonic() - started
            print(f"{job.notebook.stem}: {outcome} {seconds:.0f} s, saved as {copy}", file=out, flush=True)

        try:
            _execute(job, running, out, _Tee(sys.stderr, log))
        except AuditFailed as error:  # the notebook did all its work
            print(error, file=log)
            report("done, with a failed audit, in", finished)
            raise
        except BaseException as error:
            if isinstance(error, InputError):  # other errors' messages may quote a report
                print(error, file=log)
            if running.exists():
                report("failed after", failed)
            raise
        report("done in", finished)
    sweep(copies.glob("[!.]*.running-*.ipynb"))


def _execute(job: Job, copy: Path, out: _Tee, err: _Tee) -> None:
    # papermill cannot read a type like `int | None`, and would warn that the parameter is unknown.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as sockets:
        try:
            papermill.execute_notebook(
                _literal(job.notebook),
                _literal(copy),
                parameters=job.given,
                kernel_name=NATIVE_KERNEL_NAME,
                language="python",
                kernel_manager_class=_OwnKernel,
                config=_transport(Path(sockets)),
                # Jupyter interrupts a kernel before stopping it, and the kernel would log that as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
                start_timeout=_KERNEL_START_SECONDS,
                progress_bar=False,
                stdout_file=out,
                stderr_file=err,
                store_widget_state=False,
                record_timing=False,
            )
        except papermill.PapermillExecutionError as error:
            for kind in (InputError, AuditFailed):
                if error.ename == kind.__name__:
                    raise kind(error.evalue) from None
            raise NotebookFailed(
                f"{error.ename} in cell [{error.exec_count}] of {job.notebook.stem}: {error.evalue}\n"
                "The traceback is in the saved notebook."
            ) from None
        except DeadKernelError:
            raise NotebookFailed(
                f"The kernel of {job.notebook.stem} was interrupted or killed, perhaps for lack of memory. "
                "Finished runs are kept: the same command goes on from them."
            ) from None


@contextmanager
def _closed_to_others() -> Iterator[None]:
    """The kernel inherits the umask, so no file that a notebook writes is open to other accounts."""
    usual = os.umask(0o077)
    os.umask(usual | 0o007)
    try:
        yield
    finally:
        os.umask(usual)


def _literal(path: Path) -> str:
    """papermill treats braces in a path as a template."""
    return str(path).replace("{", "{{").replace("}", "}}")


def _transport(folder: Path) -> Config:
    """Sockets in a private folder: unlike TCP ports, other users cannot reach them, nor jobs collide."""
    address = folder / "kernel"
    if os.name == "posix" and zmq.has("ipc") and len(bytes(address)) <= _LONGEST_SOCKET_PATH:
        return Config({"KernelManager": {"transport": "ipc", "ip": str(address)}})
    return Config()
