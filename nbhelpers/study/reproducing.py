"""Train the published plan's runs into a folder of results that `Published` reads. Notebook 18 drives it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import Timeout

from nbhelpers import settings as config
from nbhelpers.errors import InputError, refuse_unknown, unknown
from nbhelpers.model import hub
from nbhelpers.model.fit import FitJob
from nbhelpers.progress import log
from nbhelpers.storage import StrPath, claimed, digest, locked, make_folder, read_record, staged, write_record
from nbhelpers.study import catalogue
from nbhelpers.study.published import CHOICES, Published, records_in, runs_of
from nbhelpers.study.run import Run
from nbhelpers.study.sources import load_corpus
from nbhelpers.study.study import Study

__all__ = ["Reproduction"]

# Why a run is wanted, in the order of training.
PURPOSES = ("a main claim", "a paper's claim", "another claim", "a table")
_PLAN_KEYS = ("seeds", "train_documents", "large")  # a run's keys that are no arguments of `Study.train`
_SMALL_PRESETS = ("smoke", "demo", "cpu")


class Reproduction:
    """The runs that the plan has for one dataset, and the folder that their results go to.

    Args:
        dataset: A dataset of the plan: "tcga", "codiesp", "pathrep" or "mimic3".
        results_dir: The folder of results. A plan.toml there is followed in place of ours. Without a
            folder, only `runs` can be read.
        study_dir: The folder under which the study, with its text and models, is made.
        data_dir: The dataset's files; by default data/<dataset>.
        preset: By default the plan's.
        encoder: For the runs that name none; by default the preset's.
        subset: Of TCGA's reports: the "published" ones, or "all".
        seeds: Seeds for every run, in place of the plan's.
        only: Names of runs, or topics of claims, to keep to.
        settings: The machine's settings, such as `device`.

    Example:
        >>> work = Reproduction("tcga", "mine", only=["keywords"])  # doctest: +SKIP
        >>> work.check()  # doctest: +SKIP
        >>> work.train("keywords", seed=0)  # doctest: +SKIP
    """

    def __init__(
        self,
        dataset: str,
        results_dir: StrPath | None = None,
        *,
        study_dir: StrPath = "runs/reproduce",
        data_dir: StrPath | None = None,
        preset: str | None = None,
        encoder: str | None = None,
        subset: str = "published",
        seeds: Sequence[int] | None = None,
        only: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._results = Path(results_dir).expanduser() if results_dir else None
        plan = Published().plan
        if self._results and (self._results / "plan.toml").is_file():
            plan = Published(self._results).plan
        refuse_unknown("dataset of the plan", [dataset], plan["dataset"])
        self.dataset, self._about = dataset, plan["dataset"][dataset]
        self._claims = [claim for claim in plan["claim"] if claim["dataset"] == dataset]
        self.preset = preset or self._about.get("preset", "cpu")
        self._preset = config.read_preset(self.preset)
        self.encoder = catalogue.resolve("bert-first", self._preset, {"encoder": encoder}).encoder
        self._preset["all"]["encoder"] = self.encoder
        self._options = {"subset": subset} if self._about.get("subsets") else {}
        self._data_dir = data_dir or Path("data", self._about.get("folder", dataset))
        self._study_dir = Path(study_dir).expanduser()
        self._seeds = seeds
        self._only = only
        self._machine = dict(settings or {})

    @property
    def folder(self) -> Path:
        """Where this dataset's results go."""
        if self._results is None:
            raise InputError("Give results_dir, the folder for your results.")
        return self._results / self.dataset

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run and seed, in the order of training, and whether the folder has it."""
        rows = []
        for name in self._wanted():
            request = self._request(name)
            seeds = self._about["run"][name].get("seeds", [0])
            outside = "answers" in request  # its seeds are someone else's repeats
            about = {
                "model": "published answers" if outside else request["model"],
                "encoder": "" if outside else Path(self._settings(name).encoder).name,
                "wanted for": self._purpose(name),
            }
            for turn, seed in enumerate(seeds if outside else dict.fromkeys(self._seeds or seeds)):
                done = self._results is not None and (self.folder / f"{name}.{seed}.json").is_file()
                # One seed of every run comes before a second of any, and an ensemble after its members.
                order = "members" in request, PURPOSES.index(about["wanted for"]), turn
                rows.append({"run": name, "seed": seed, **about, "done": done, "order": order})
        return pd.DataFrame(sorted(rows, key=lambda row: row["order"])).drop(columns="order")

    def check(self) -> dict[str, str]:
        """Refuse whatever would stop training or mix results, and then copy the plan into the folder.

        Returns:
            What was found, in words: the folder, device, encoders and data.
        """
        if others := self._machine.keys() - config.MACHINE:
            raise InputError(
                f"Setting {min(others)} would change the runs. Give only the machine's settings, such as "
                "device. To change a run, edit plan.toml in results_dir."
            )
        runs, device = self.runs, self._device
        self._check_folder()
        self._check_records()
        encoders = {self.encoder, *(self._settings(name).encoder for name in self._trained())} - {""}
        for encoder in encoders:
            hub.locate(encoder)
        self._check_documents()
        for name, seed in zip(runs["run"], runs["seed"], strict=True):
            if self._request(name).keys().isdisjoint(["answers", "members"]):
                self.study.request(seed=seed, **self._request(name))  # refuses a bad task, seed or file
        self._copy_plan()
        sizes = self.study.documents["split"].value_counts()
        return {
            "folder": f"{runs['done'].sum()} of {len(runs)} runs are there",
            "device": device,
            "encoders": ", ".join(sorted(Path(encoder).name for encoder in encoders)),
            "data": ", ".join(f"{sizes[split]:,} {split}" for split in ("train", "val", "test")),
            **{note: f"{count:,}" for note, count in self.study.notes.items()},
        }

    def estimate(self) -> pd.DataFrame:
        """Time two short epochs of each network that is still to train.

        Returns:
            A row a run: the seeds left, their minutes on one process if none stops early, and the GiB that
            they take of a GPU. Linear models, trees and ensembles have no epochs, and so no figures.
        """
        from nbhelpers.networks.train.estimate import estimate

        data, seeds = self.study.data, self.runs.query("not done").groupby("run", sort=False).size()
        table = pd.DataFrame({"seeds": seeds}).reindex(columns=["seeds", "minutes", "GiB"])
        for name in [name for name in self._trained() if name in seeds]:
            if catalogue.recipe(self._request(name)["model"]).family in catalogue.BODIES:
                wanted = self.study.request(**self._request(name))
                tasks = list(map(data.task, wanted.tasks))
                job = FitJob(wanted.model, 0, wanted.settings, tasks, data, data.folder, name)
                seconds, memory = estimate(job)
                share = min(self._about["run"][name].get("train_documents", inf) / len(data.rows("train")), 1)
                table.loc[name, ["minutes", "GiB"]] = [seeds[name] * share * seconds / 60, memory / 2**30]
        return table

    def train(self, name: str, seed: int = 0) -> None:
        """Train one run and write its result, unless the folder has it or another job is at it.

        Args:
            name: A run of the plan.
            seed: Its seed.
        """
        refuse_unknown("run", [name], self._about["run"])
        self._start_folder()
        try:
            with claimed(self.folder / f"{name}.{seed}.json") as record:
                if not record.exists():
                    log(f"Training {name}, seed {seed}")
                    self._write(name, seed, *self._run(name, seed))
        except Timeout:
            log(f"{name}, seed {seed}: left to the job that is training it")

    @cached_property
    def study(self) -> Study:
        """The study that holds the runs. Each choice of data, preset and encoder has its own."""
        corpus = load_corpus(self.dataset, data_dir=self._data_dir, **self._options)
        name = f"{self.dataset}-{self.preset}-{digest([self._choices, self._preset])[:8]}"
        return Study.create(self._study_dir / name, corpus, preset=self.preset, encoder=self.encoder)

    def _wanted(self) -> list[str]:
        planned = self._about["run"]
        if not self._only:
            small = self.preset in _SMALL_PRESETS
            return [name for name, entry in planned.items() if not (small and entry.get("large"))]
        topics: dict[str, set[str]] = {}
        for claim in self._claims:
            topics.setdefault(claim["topic"], set()).update(runs_of(claim))
        topics["main"] = {name for name in planned if self._purpose(name) == PURPOSES[0]}
        wanted: set[str] = set()
        for name in self._only:
            if name not in planned and not topics.get(name):
                raise unknown("run or topic", name, [*topics, *planned])
            wanted |= {name, *planned[name].get("members", [])} if name in planned else topics[name]
        return [name for name in planned if name in wanted]

    def _trained(self) -> list[str]:
        return [name for name in self._wanted() if "answers" not in self._about["run"][name]]

    def _purpose(self, name: str) -> str:
        claims = [claim for claim in self._claims if name in runs_of(claim)]
        if any(claim.get("headline") for claim in claims):
            return PURPOSES[0]
        if any(claim["paper"] for claim in claims):
            return PURPOSES[1]
        return PURPOSES[2] if claims else PURPOSES[3]

    def _request(self, name: str) -> dict[str, Any]:
        """The arguments of `Study.train`."""
        request = self._about.get("settings", {}) | self._about["run"][name]
        machine = {key: value for key, value in self._machine.items() if key in config.MACHINE}
        return {key: value for key, value in request.items() if key not in _PLAN_KEYS} | machine

    def _settings(self, name: str) -> config.Settings:
        changes = {key: value for key, value in self._request(name).items() if key not in ("model", "tasks")}
        return catalogue.resolve(self._request(name)["model"], self._preset, changes)

    @cached_property
    def _device(self) -> str:
        from nbhelpers.networks.train.machine import describe_machine

        return describe_machine(config.NeuralSettings.of(self._machine))

    @cached_property
    def _choices(self) -> dict[str, Any]:
        """What all of a folder's results share. A local encoder is known by its contents too."""
        local = Path(self.encoder).expanduser().is_dir() and self.encoder not in config.ENCODERS
        return {
            "preset": self.preset,
            "encoder": Path(self.encoder).name if local else self.encoder,
            "encoder_contents": hub.fingerprint(self.encoder)[:16] if local else None,
            "subset": self._options.get("subset"),
        }

    def _check_folder(self) -> None:
        nearest = next(path for path in [self.folder, *self.folder.absolute().parents] if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"Results cannot be written in {nearest}. Give another results_dir.")
        if (self.folder / CHOICES).is_file():
            stored = read_record(self.folder / CHOICES)
            for name, value in self._choices.items():
                if stored.get(name) != value:
                    raise InputError(
                        f"{self.folder} holds results with another {name} ({stored.get(name)}, not {value}). "
                        "Give these their own results_dir."
                    )
        elif any(self.folder.glob("[!.]*")):
            raise InputError(f"{self.folder} holds other files. Give a new results_dir.")

    def _check_records(self) -> None:
        for path, record in records_in(self.folder).items():
            if changed := self._changes(record["name"], record):
                raise InputError(
                    f"{path} differs from the plan in its {', '.join(changed)}. "
                    "Give a new results_dir, or delete that file to train the run anew."
                )

    def _changes(self, name: str, record: dict[str, Any]) -> list[str]:
        """A result stands for its name only while the plan and the preset still ask for what was trained."""
        if name not in self._about["run"]:
            return ["name"]
        entry, asked = self._about["run"][name], record["request"]
        keys = ("model", "tasks", "train_documents", "members", "answers")
        changed = [key for key in keys if entry.get(key) != asked.get(key)]
        if changed or "answers" in entry or "members" in entry:
            return changed
        settings = self._settings(name)
        today = _without_paths(config.identity(settings))
        for key, stored in record["settings"].items():
            # Training works out a setting of None, and a window of 0.
            if today.get(key) not in (None, stored) and (key, today[key]) != ("window", 0):
                changed.append(key)
        if "encoder_contents" in record and record["encoder_contents"] != hub.fingerprint(settings.encoder):
            changed.append("encoder's contents")
        return changed

    @cached_property
    def _documents(self) -> pd.DataFrame:
        """Val and test, without their text. Every result's rows stand in this order, so ids are kept once."""
        documents = self.study.documents.assign(pieces=self.study.lengths()).query("split != 'train'")
        return documents.drop(columns="text").sort_values("id", ignore_index=True)

    def _check_documents(self) -> None:
        ours = self._documents[["id", "split"]]
        if (self.folder / "documents.parquet").is_file():
            stored = pd.read_parquet(self.folder / "documents.parquet", columns=["id", "split"])
            trained = read_record(self.folder / CHOICES)["train_documents"]
            if not stored.equals(ours) or trained != len(self.study.data.rows("train")):
                raise InputError(f"{self.folder} holds results on other documents. Give a new results_dir.")

    def _copy_plan(self) -> None:
        if not (plan := self.folder.parent / "plan.toml").exists():
            with staged(plan) as draft:
                shutil.copyfile(Path(Published().folder, "plan.toml"), draft)

    def _start_folder(self) -> None:
        make_folder(self.folder)
        with locked(self.folder / ".starting.lock"):  # of two jobs with other choices, the second stops
            self._check_folder()
            self._check_documents()
            self._copy_plan()
            if not (self.folder / "documents.parquet").exists():
                size = {"train_documents": len(self.study.data.rows("train"))}
                with staged(self.folder / CHOICES) as draft:
                    write_record(draft, self._choices | size)
                with staged(self.folder / "documents.parquet") as draft:
                    self._documents.to_parquet(draft, compression="zstd")

    def _run(self, name: str, seed: int) -> tuple[Study, Run]:
        request = self._request(name)
        study = self.study
        if "answers" in request:
            answers = Published().answers(self.dataset, name, seed).dropna(how="all")
            return study, study.add_predictions(request["answers"], answers.reset_index())
        if "members" in request:
            request["members"] = [self._run(member, seed)[1] for member in request["members"]]
        if size := self._about["run"][name].get("train_documents"):
            # One order for every size, so that a smaller sample lies within a larger.
            unused = study.documents.query("split == 'train'").sample(frac=1, random_state=0).index[size:]
            folder, kept = study.path / "sizes" / str(size), study.documents.drop(unused)
            study = study.with_documents(folder, kept, facilities=None, checked=None)
        return study, study.train(seed=seed, **request)

    def _write(self, name: str, seed: int, study: Study, run: Run) -> None:
        answers = pd.concat(run.predictions(split) for split in run.splits).set_index("id")
        table = answers[[column for task in run.tasks for column in (task, f"{task}_confidence")]]
        for task in self._about.get("probabilities", []):
            if task in run.tasks:
                table = table.join(run.probabilities(task).add_prefix(f"{task}:"))
        table = table.dropna(axis=1, how="all").round(3).reindex(self._documents["id"])
        with staged(self.folder / f"{name}.{seed}.parquet") as draft:
            table.to_parquet(draft, index=False, compression="zstd", compression_level=19, store_schema=False)
        entry = self._about["run"][name]
        timed = entry.keys().isdisjoint(["answers", "members"])  # `Published` adds up an ensemble's members
        record = {
            "name": name,
            "seed": int(seed),
            "request": {key: value for key, value in entry.items() if key != "seeds"},
            "seconds": round(run.seconds) if timed else None,
            "machine": self._device if timed else None,
            "model": run.model,
            "tasks": run.tasks,
            "settings": _without_paths(run.settings),
            "val_scores": run.val_scores if "val" in run.splits else {},
            "val_by_epoch": run.history["val_score"].round(4).tolist(),
            "train_documents": len(study.data.rows("train")) if run.loadable else None,
        }
        if "encoder" in run.request.sources:
            record["encoder_contents"] = run.request.sources["encoder"]
        with staged(self.folder / f"{name}.{seed}.json") as draft:  # last, since it marks the run as done
            write_record(draft, record)


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Results are shared, and where an encoder's folder lay is nobody's business."""
    encoder = settings["encoder"]
    return settings | {"encoder": encoder if config.HUB_ID.fullmatch(encoder) else Path(encoder).name}
