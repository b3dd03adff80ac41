"""Carry out one request in a study folder, safely beside other jobs."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nbhelpers.errors import InputError
from nbhelpers.progress import log
from nbhelpers.settings import EnsembleSettings
from nbhelpers.storage import staged
from nbhelpers.study.blending import blend
from nbhelpers.study.request import Request
from nbhelpers.study.run import Run, write_run
from nbhelpers.training.fit import Fitted, fit
from nbhelpers.training.material import Material


def finished_runs(study: Path) -> list[Run]:
    return [Run(record.parent) for record in sorted(study.glob("runs/[!.]*/run.json"))]


@dataclass(frozen=True)
class Trainer:
    study: Path
    request: Request
    name: str
    corpus: str
    scratch: bool

    def finished(self) -> Run | None:
        # By the stored request, not the folder's name: a later release with more settings names folders anew.
        wanted = self.request.id
        return next((run for run in finished_runs(self.study) if run._request.id == wanted), None)

    def carry_out(self, material: Material) -> None:
        work = self.study / "work" / self.request.id
        work.parent.mkdir(exist_ok=True)
        under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        if getattr(self.request.settings, "processes", 1) > 1 and not under_torchrun:
            # A lock of its own, since the first worker takes the other. A second job's workers would
            # otherwise wait for that one until they timed out, and then train the run again.
            with FileLock(work.with_suffix(".launch.lock")):
                if not self.finished():
                    self._launch()
        elif isinstance(self.request.settings, EnsembleSettings):
            members = [Run(self.study / "runs" / name) for name in self.request.settings.members or ()]
            self._save(blend(self.request, members, material), material, sum(run.seconds for run in members))
        elif under_torchrun and os.environ["RANK"] != "0":
            fit(self.request, material, work=work, title=self.name)
        else:
            with FileLock(work.with_suffix(".lock")):  # a second job with this request waits, then reuses it
                if under_torchrun or not self.finished():
                    started = time.monotonic()
                    fitted = fit(self.request, material, work=work, title=self.name)
                    # A resumed job's earlier epochs are not on this clock.
                    seconds = max(
                        time.monotonic() - started, sum(epoch["seconds"] for epoch in fitted.history)
                    )
                    self._save(fitted, material, seconds)
                    shutil.rmtree(work, ignore_errors=True)

    def _save(self, fitted: Fitted, material: Material, seconds: float) -> None:
        target = self.study / "runs" / self.request.id
        with FileLock(self.study / "work" / "saving.lock"):
            for leftover in self.study.glob("runs/.*.*-*"):  # drafts of jobs that were killed while saving
                shutil.rmtree(leftover, ignore_errors=True)
            if self.finished():
                return
            # Two encoder folders may share a name; their runs may not.
            taken = self.name in [run.name for run in finished_runs(self.study)]
            name = f"{self.name} #{self.request.id[-6:]}" if taken else self.name
            with staged(target) as draft:
                write_run(
                    draft, self.request, fitted, material, name=name, corpus=self.corpus, seconds=seconds
                )
                if self.scratch:
                    (draft / "scratch").touch()
        count = (fitted.read < 1).sum()
        documents = "1 document was" if count == 1 else f"{count:,} documents were"
        cut = f"; {documents} not read in full" if count else ""
        spent = " of its members' training" if isinstance(self.request.settings, EnsembleSettings) else ""
        log(f"{name}: val score {Run(target).val_score:.3f} after {seconds:,.0f} s{spent}{cut}")

    def _launch(self) -> None:
        """New processes, never forks: a fork hangs once torch has used threads or a GPU in this one."""
        settings = self.request.record()["settings"]
        options = {
            "tasks": self.request.tasks,
            "seed": self.request.seed,
            "scratch": self.scratch,
            **settings,
        }
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings['processes']}"),
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
            *("-m", "nbhelpers.worker", str(self.study), self.request.model, json.dumps(options)),
        ]
        threads = str(max((os.cpu_count() or 1) // settings["processes"], 1))
        loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
        environment = {"OMP_NUM_THREADS": threads, **loopback.get(sys.platform, {}), **os.environ}
        errors = self.study / "work" / f"{self.request.id}.log"
        with (
            errors.open("w") as stream,
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=stream, text=True
            ) as workers,
        ):
            try:
                for line in workers.stdout or []:
                    log(line.rstrip())
            except BaseException:  # an interrupted notebook must not leave workers training
                workers.terminate()
                raise
        if workers.returncode:
            _, refused, reason = errors.read_text(errors="replace").partition("InputError: ")
            if refused:
                raise InputError(reason.splitlines()[0])
            raise RuntimeError(f"A training process failed. Its error is in {errors}.")
        errors.unlink()
