"""Carry out one request in a study folder, safely beside other jobs."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from joblib import cpu_count  # unlike os.cpu_count, only the cores that this job may use

from nbhelpers.analysis.predictions import headline
from nbhelpers.errors import InputError
from nbhelpers.model.fit import Fit, FitJob, calibrate
from nbhelpers.model.study_data import StudyData
from nbhelpers.progress import log
from nbhelpers.storage import DRAFT, NewerFormat, locked, make_folder, staged, sweep
from nbhelpers.study.catalogue import BODIES, BUILT_IN, FAMILIES
from nbhelpers.study.request import Request
from nbhelpers.study.run import CLOSED, Run, finished_runs, write_run
from nbhelpers.study.scoring import Sample


@dataclass(frozen=True, repr=False)
class Trainer:
    """named: the user chose `name`, so a finished run takes it too."""

    data: StudyData
    request: Request
    name: str
    corpus: str
    synthetic: bool = False
    scratch: bool = False
    named: bool = False

    def finished(self) -> Run | None:
        # By the stored request, not the folder's name: a new setting changes the names of new folders.
        wanted = self.request.id
        return next((run for run in finished_runs(self.data.folder) if run.request.id == wanted), None)

    def run(self, own: Fit | None = None) -> Run:
        """The run, named and kept as was asked. `own` is what a user's estimator or table answered."""
        self.ensure(own)
        run = self.finished()
        assert run is not None
        if run.scratch and not self.scratch:
            (run.path / "scratch").unlink(missing_ok=True)
        if self.named and run.name != (name := self._free_name()):
            run.rename(name)
        return run

    def ensure(self, own: Fit | None = None) -> None:
        """Train, unless the run is there and whole. Under torchrun, only rank 0 saves it."""
        stored = self.finished()
        folder = stored.path if stored else self.data.folder / "runs" / self.request.id
        try:
            if folder.exists():
                Run(folder).verify()
        except NewerFormat:
            raise
        except InputError:
            self._set_aside(folder)
        except PermissionError:
            raise InputError(f"{folder} holds this run, but {CLOSED}") from None
        if reused := self.finished():
            when = f"on {reused.trained}" if reused.trained else "on a date that was not recorded"
            advice = "; again=True trains another" if own is None else ""
            log(f"{self.name if self.named else reused.name}: reusing the run trained {when}{advice}")
        else:
            self._carry_out(own)
        # Not the whole folder, which may be one that the user also keeps files in.
        for part in ("corpus", "cache", "runs", "work", "views", "coded"):
            sweep((self.data.folder / part).rglob(DRAFT))

    def _carry_out(self, own: Fit | None) -> None:
        request, data = self.request, self.data
        work = data.folder / "work" / request.id
        make_folder(work.parent)
        tasks = [data.task(name) for name in request.tasks]
        job = FitJob(request.model, request.seed, request.settings, tasks, data, work, self.name)
        family = FAMILIES[request.family]
        under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        if request.family in BODIES and job.settings.processes > 1 and not under_torchrun:
            # A lock of its own, since the first worker takes the other. A second job's workers would
            # otherwise wait for that one until they timed out, and then train the run again.
            with locked(work.with_suffix(".launch.lock")):
                if not self.finished():
                    self._launch()
        elif under_torchrun and os.environ["RANK"] != "0":
            family.fit(job)
        else:
            with locked(work.with_suffix(".lock")):  # a second job with this request waits, then reuses it
                if under_torchrun or not self.finished():
                    started = time.monotonic()
                    fit = own or family.fit(job)
                    fit = calibrate(fit, job, family=request.family, synthetic=self.synthetic)
                    self._save(fit, max(time.monotonic() - started, fit.seconds))
                    shutil.rmtree(work, ignore_errors=True)

    def _set_aside(self, folder: Path) -> None:
        """Moved, not deleted: the rest of a damaged run may have taken days to train."""
        place = self.data.folder / "damaged" / f"{folder.name}-{uuid.uuid4().hex[:6]}"
        make_folder(place.parent)
        with suppress(FileNotFoundError):  # a rival job has moved it
            folder.rename(place)
            log(f"{self.name}: its damaged folder is now damaged/{place.name}")

    def _free_name(self) -> str:
        """Two encoder folders, or two versions of a user's head, may share a name; their runs may not."""
        others = [run.name for run in finished_runs(self.data.folder) if run.request.id != self.request.id]
        return f"{self.name} #{self.request.id[-6:]}" if self.name in others else self.name

    def _save(self, fit: Fit, seconds: float) -> None:
        target = self.data.folder / "runs" / self.request.id
        with locked(self.data.folder / "work" / "saving.lock"):
            if self.finished():
                return
            name = self._free_name()
            facts = {"name": name, "corpus": self.corpus, "trained": f"{datetime.now():%Y-%m-%d %H:%M}"}
            with staged(target) as draft:
                write_run(draft, self.request, fit, self.data, seconds=seconds, **facts)
                if self.scratch:
                    (draft / "scratch").touch()
        run = Run(target)
        count = (fit.read < 1).sum()
        documents = "1 document was" if count == 1 else f"{count:,} documents were"
        cut = f"; {documents} not read in full" if count else ""
        score = f"val score {run.val_score:.3f}" if "val" in run.splits else "test answers stored"
        whose = " of its members' training" if self.request.family == "ensemble" else ""
        log(f"{name}: {score} after {seconds:,.0f} s{whose}{cut}")
        val = Sample(self.data, {}, "val", run.tasks)
        baseline = {task: headline(val.predictions("majority", task)) for task in run.tasks}
        if unlearnt := [task for task in run.tasks if run.val_scores[task] <= baseline[task]]:
            log(f"Warning: on val, {name} is no better than ignoring the text for {', '.join(unlearnt)}.")

    def _launch(self) -> None:
        """New processes, never forks: a fork hangs once torch has used threads or a GPU in this one."""
        if self.request.model not in BUILT_IN:
            raise InputError("New processes would not know your registered head. Train it with processes=1.")
        settings = self.request.record()["settings"]
        options = settings | {"tasks": self.request.tasks, "seed": self.request.seed, "scratch": self.scratch}
        options["again"] = self.request.version > 1
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings['processes']}"),
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
            *("-m", "nbhelpers.worker", str(self.data.folder), self.request.model, json.dumps(options)),
        ]
        threads = str(max(cpu_count() // settings["processes"], 1))
        loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
        environment = {"OMP_NUM_THREADS": threads, **loopback.get(sys.platform, {}), **os.environ}
        errors = self.data.folder / "work" / f"{self.request.id}.log"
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
