"""A study folder: one corpus, one split, one preset, and the runs trained on them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nbhelpers import migrate
from nbhelpers.analysis.metrics import label_scores
from nbhelpers.data.corpus import SYNTHETIC_CORPUS, Corpus, Kind, Names, Source, as_names
from nbhelpers.data.splits import assign_splits
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model import hub
from nbhelpers.model.fit import SCORED
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.study_data import StudyData, labels_of, read_table, text_key
from nbhelpers.settings import Preset, Settings, read_preset
from nbhelpers.storage import StrPath, read_record, reading
from nbhelpers.study import catalogue
from nbhelpers.study.creating import fingerprint, refuse_another, store
from nbhelpers.study.ensemble import choose_members
from nbhelpers.study.request import Request
from nbhelpers.study.run import Run, finished_runs
from nbhelpers.study.scoring import Contender, Sample
from nbhelpers.study.trainer import Trainer

if TYPE_CHECKING:
    from nbhelpers.study.folds import Folds

Runs = Iterable[Run | str] | Run | str | None


class Study:
    """One corpus, its split, a preset, and the runs trained on them. Made by `create` or `open`.

    Attributes:
        documents: id, patient, text, split, and a column a task.
        tasks: Each task's kind, "single" or "multi".
        runs: The finished runs.
        evidence, titles, notes, facilities: As in the corpus.
        path, name, synthetic, preset, encoder, split_seed: As the study was made.
        made: The date, if it was recorded.
        corpus: The words by which figures name the data.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path
        self.name: str = record["name"]
        self.synthetic: bool = record["synthetic"]
        self.tasks: dict[str, Kind] = record["tasks"]
        self.notes: dict[str, int] = record["notes"]
        self.made: str | None = record["made"]
        self.preset: str = record["choices"]["preset"]
        self.encoder: str = record["choices"]["encoder"]
        self.split_seed: int = record["choices"]["split_seed"]
        self.corpus = SYNTHETIC_CORPUS if self.synthetic else self.name
        self.choices: dict[str, Any] = record["choices"]
        self.split_by: str = record["split_by"]
        self.facilities_kept: bool = record["facilities_kept"]
        self._preset: Preset = record["preset_values"]

    def __repr__(self) -> str:
        return f"Study({self.name!r}, preset={self.preset!r}, tasks={self.tasks})"

    @classmethod
    def create(
        cls,
        path: StrPath,
        corpus: Corpus,
        *,
        preset: str | None = None,
        encoder: StrPath | None = None,
        split_seed: int = 0,
        train_share: float = 0.70,
        val_share: float = 0.15,
    ) -> "Study":
        """Start a study, or reopen the folder if it holds this very one.

        Args:
            path: A folder. One that holds another study is refused.
            corpus: What `nb.load_corpus` gives.
            preset: The models' sizes and training settings: see docs/settings.md. By default "cpu", or
                "demo" for the synthetic corpus. A stored study keeps its own.
            encoder: A short name, hub id or folder, in place of the preset's.
            split_seed: Decides which patients go to val and test, unless the corpus has a split or dates.
            train_share: The share of patients to train on.
            val_share: The share to make choices on. The rest are test.

        Returns:
            The study.

        Example:
            >>> study = nb.Study.create("runs/demo", nb.load_corpus("synthetic", documents=100))
        """
        if not isinstance(corpus, Corpus):
            raise InputError(f"A study needs a corpus, not a {type(corpus).__name__}. Use nb.load_corpus.")
        stored = cls.open(path) if Path(path, "study.json").expanduser().is_file() else None
        if preset is None:
            usual = "demo" if corpus.synthetic else "cpu"
            preset = stored.preset if stored else usual
        values = read_preset(preset)
        encoder = catalogue.resolve("bert-first", values, {"encoder": encoder}).encoder
        values["all"]["encoder"] = encoder
        values["all"].setdefault("text_rules", Settings().text_rules)  # a later default moves no run
        by = stored.split_by if stored else "text"
        split = assign_splits(corpus, seed=split_seed, train_share=train_share, val_share=val_share, by=by)
        choices = {"split_seed": int(split_seed), "preset": preset, "encoder": encoder}
        return _create(path, replace(corpus, split=split), choices, values)

    def with_documents(self, path: StrPath, documents: pd.DataFrame, **changes: Any) -> "Study":
        """This study with other documents or another split. `changes` are to the rest of its `Corpus`."""
        kept = {name: getattr(self, name) for name in ("evidence", "titles", "synthetic", "facilities")}
        kept |= {"split": documents["split"], "checked": pd.Series(self.data.checked)}
        corpus = Corpus(self.name, documents.drop(columns="split"), self.tasks, **kept | changes)
        return _create(path, corpus, self.choices, self._preset)

    @classmethod
    def open(cls, path: StrPath) -> Self:
        """Open a study that was made before.

        Args:
            path: Its folder.

        Returns:
            The study.

        Example:
            >>> study = nb.Study.open(study.path)
        """
        folder = Path(path).expanduser().resolve()
        if not (folder / "study.json").is_file():
            raise InputError(f"There is no study in {path}. Run 01_data_prep first, with the same study_dir.")
        record = read_record(folder / "study.json")
        with reading(folder / "study.json"):
            return cls(folder, migrate.study_record(record))

    def extend(
        self,
        path: StrPath,
        workbook: StrPath,
        *,
        patient: str | None = None,
        reports: Source | None = None,
        table: Source | None = None,
    ) -> "Study":
        """Make a new study, whose train split also has what coders entered. Val and test stay.

        Args:
            path: A folder for the new study.
            workbook: A file that `code_file` wrote. Its journal is read too.
            patient: The column of patients, in the workbook or in `reports`.
            reports: What was coded, if the workbook lacks the whole text or the patient.
            table: The table that went with `reports`, if one did.

        Returns:
            The new study, with this one's preset, tasks and targets. Its `notes` count what was left out.

        Example:
            >>> later = study.extend("after-2026-01", "coded/2026-01.xlsx", patient="MRN")  # doctest: +SKIP
        """
        from nbhelpers.registry.extend import extend  # lazily, since it lies above the study

        return extend(self, path, workbook, patient, reports, table)

    @property
    def documents(self) -> pd.DataFrame:
        return self.data.documents.copy()

    @property
    def evidence(self) -> pd.DataFrame:
        return read_table(self.path, "evidence")

    @property
    def titles(self) -> pd.DataFrame:
        return read_table(self.path, "titles")

    @property
    def facilities(self) -> pd.Series | None:
        """Each document's hospital, aligned with `documents`; None if the corpus named none."""
        return None if self.data.facilities is None else pd.Series(self.data.facilities, name="facility")

    @property
    def runs(self) -> list[Run]:
        """Finished runs in the catalogue's order and then the user's own, without scratch ones."""
        kept = [run for run in finished_runs(self.path) if not run.scratch]
        order = {model: place for place, model in enumerate(catalogue.BUILT_IN)}
        return sorted(kept, key=lambda run: (order.get(run.model, len(order)), run.name))

    def settings(self, model: str, **changes: Any) -> dict[str, Any]:
        """Show the settings that `train` would use.

        Args:
            model: A model's name.
            **changes: Settings in place of the preset's.

        Returns:
            Each setting's value.

        Example:
            >>> study.settings("cnn", filters=100)
        """
        return catalogue.resolve(model, self._preset, changes).model_dump(mode="json")

    def lengths(self, *, encoder: str | None = None, download: bool = True) -> pd.Series:
        """Count each cleaned document's word pieces, uncut.

        Args:
            encoder: Whose tokenizer to use; by default the study's.
            download: False refuses an encoder that is not on this machine.

        Returns:
            The lengths, aligned with `documents`.

        Example:
            >>> (study.lengths() > 510).mean()
        """
        settings = catalogue.resolve("bert-first", self._preset, {"encoder": encoder})
        if not download:
            hub.locate(settings.encoder, download=False)

        def count() -> dict[str, np.ndarray]:
            pieces = Pieces.of(settings.encoder, lowercase=settings.lowercase)
            return {"lengths": np.array([len(ids) for ids in pieces.ids(self.data.cleaned(settings))])}

        key = ["lengths", text_key(settings), settings.lowercase, hub.fingerprint(settings.encoder)]
        return pd.Series(self.data.cache.arrays(key, count)["lengths"], name="pieces")

    def train(
        self,
        model: Any,
        *,
        tasks: Names = None,
        seed: int = 0,
        name: str | None = None,
        again: bool = False,
        scratch: bool = False,
        **settings: Any,
    ) -> Run:
        """Train a model, or return the finished run of the same request and say when it was trained.

        Args:
            model: A model's name, or a scikit-learn estimator of raw texts, which then needs `name`.
            tasks: By default all.
            seed: Of the training. It never moves the split.
            name: What tables and figures call the run, with any seed after it. A finished run is renamed.
            again: Train a new version beside the finished run. Later calls return the newest.
            scratch: Keep the run out of `runs` until it is asked for without this.
            **settings: In place of the preset's: see docs/settings.md. None is the preset's.

        Returns:
            The run.

        Example:
            >>> run = study.train("bert-max-pool", max_windows=4, seed=1, name="BERT, four windows")
        """
        if hasattr(model, "fit"):
            from nbhelpers.study.estimator import fitted_request

            chosen = list(map(self.data.task, self._chosen(tasks)))
            request, fit = fitted_request(model, name, chosen, self.data, _seed(seed), settings)
            return self.trainer(request, scratch=scratch).run(fit)
        return self.trainer(self.request(model, tasks, seed, **settings), name, again, scratch).run()

    def add_predictions(
        self,
        name: str,
        predictions: Source | None = None,
        *,
        probabilities: Mapping[str, pd.DataFrame] | None = None,
        seed: int | None = None,
    ) -> Run:
        """Make a run of outside answers, such as a language model's. They must cover test, and may cover val.

        Args:
            name: The method's name.
            predictions: A DataFrame or file with a column `id` and one for each task. A blank is wrong.
            probabilities: In place of a task's answers: a table by task, as `Run.probabilities` gives one.
            seed: For a method that has seeds. Its runs under one name can then be pooled.

        Returns:
            The run, which can be scored and compared.

        Example:
            >>> study.add_predictions("mine", probabilities={"site": run.probabilities("site")}, seed=1)
        """
        from nbhelpers.study.answers import answers_fit, read_answers  # with it comes the code for files

        answers = read_answers(predictions, {} if probabilities is None else probabilities, self.data)
        seeded = seed is not None
        number, known_by = (_seed(seed), [answers]) if seeded else (0, answers)
        request = Request.of_own(catalogue.own_name(name), "answers", list(answers), number, known_by, seeded)
        fit = answers_fit(request.model, answers, self.data)
        return self.trainer(request).run(fit)

    def scores(
        self,
        runs: Runs = None,
        split: str = "test",
        *,
        tasks: Names = None,
        metrics: Names = None,
        ids: Any = None,
        pool_seeds: bool = False,
    ) -> pd.DataFrame:
        """Score runs, with 95% bootstrap intervals.

        Args:
            runs: Runs or their names, and "majority" for the baseline that ignores the text. By default all.
            split: "test" or "val".
            tasks: By default all.
            metrics: Names from docs/metrics.md, or "headline". By default all that suit a task.
            ids: Score only these documents of the split.
            pool_seeds: Average the runs that differ only in their seed. The interval covers their spread too.

        Returns:
            A row a run, task and metric: run, model, encoder, seed, task, split, n, metric, value, low, high.
            When seeds are pooled, their number, `seeds`, stands in place of `seed`.

        Example:
            >>> study.scores([run, "majority"], metrics="headline")
        """
        return self.sample(split, tasks, ids).scores(self._entries(runs, split), metrics, pool_seeds)

    def compare(
        self,
        runs: Runs = None,
        split: str = "test",
        reference: Run | str | None = None,
        *,
        tasks: Names = None,
        metrics: Names = None,
        ids: Any = None,
        pool_seeds: bool = False,
    ) -> pd.DataFrame:
        """Subtract a reference's scores from other runs', on the same resamples.

        Args:
            runs: Runs or their names, and "majority". By default all runs.
            split: "test" or "val".
            reference: A run, its name or "majority". By default each task's best on val.
            tasks: By default all.
            metrics: Names from docs/metrics.md, or "headline". By default all that suit a task.
            ids: Score only these documents of the split.
            pool_seeds: Compare methods, not these trained models. A network with one seed then gets a
                difference, and no interval or verdict.

        Returns:
            run, reference, task, metric, difference, low, high, p_adjusted.

        Example:
            >>> nb.verdicts(study.compare(reference="majority", metrics="headline", pool_seeds=True))
        """
        against = None if reference is None else self._entries(reference, split)[0]
        sample = self.sample(split, tasks, ids)
        return sample.compare(self._entries(runs, split), against, metrics, pool_seeds)

    def cross_validation(self, folds: int = 5) -> "Folds":
        """Test each of the study's documents once, whatever its split, by training a model for each fold.

        Args:
            folds: How many. A patient's reports and copies stay together, and rare classes are spread.

        Returns:
            The folds, which have `train`, `scores` and `compare`.

        Example:
            >>> runs = study.cross_validation(folds=3).train("keywords")
        """
        from nbhelpers.study.folds import Folds  # lazily, since each fold is a study

        return Folds(self, folds)

    def label_scores(self, run: Run | str, *, task: str, split: str = "test") -> pd.DataFrame:
        """Score one task of a run, label by label.

        Args:
            run: A run, its name or "majority".
            task: Its name.
            split: "test" or "val".

        Returns:
            A row a label, commonest first: cases, given, right, precision, recall, f1.

        Example:
            >>> study.label_scores(run, task="site")
        """
        return label_scores(self.sample(split, task).predictions(self._entries(run, split)[0], task))

    def label_counts(self, split: str = "test", *, tasks: Names = None, ids: Any = None) -> pd.DataFrame:
        """Count the labels that each macro average and ROC-AUC runs over.

        Args:
            split: "test" or "val".
            tasks: By default all.
            ids: Count only in these documents of the split.

        Returns:
            A row a task: possible, present, common, scored_by_auc, and unseen in train.

        Example:
            >>> study.label_counts(tasks="site")
        """
        return self.sample(split, tasks, ids).label_counts()

    @cached_property
    def data(self) -> StudyData:
        documents = read_table(self.path, "documents")
        for task, kind in self.tasks.items():
            if kind == "multi":
                documents[task] = pd.Series(labels_of(documents[task]), dtype=object)
        has_marks = (self.path / "corpus" / "marks.parquet").exists()
        marks = read_table(self.path, "marks") if has_marks else pd.DataFrame()
        facilities = marks["facility"].to_numpy(object) if "facility" in marks else None
        checked = marks["checked"].to_numpy(bool) if "checked" in marks else np.zeros(len(documents), bool)
        return StudyData(self.path, documents, self.tasks, facilities, checked)

    def request(self, model: str, tasks: Names = None, seed: int = 0, **settings: Any) -> Request:
        """What `train` is asked for, checked."""
        chosen = self._chosen(tasks)
        if catalogue.recipe(model).family == "ensemble":
            members = settings.pop("members", None)
            catalogue.check(settings)
            # They keep their own settings, so it has no others.
            settings = {"members": choose_members(finished_runs(self.path), members, chosen)}
        return Request.make(model, list(map(self.data.task, chosen)), _seed(seed), self._preset, settings)

    def trainer(
        self, request: Request, name: str | None = None, again: bool = False, scratch: bool = False
    ) -> Trainer:
        """What carries a request out."""
        given = name if name in (None, request.model) else catalogue.own_name(name)
        request = request.among([run.request for run in finished_runs(self.path)], again=again)
        title = request.name(self._preset, list(self.tasks), given)
        named = given is not None
        return Trainer(self.data, request, title, self.corpus, self.synthetic, scratch, named)

    def _chosen(self, tasks: Names) -> list[str]:
        """In the corpus's order, so that the order they were typed in makes no new run."""
        names = as_names(tasks) or list(self.tasks)
        refuse_unknown("task", names, self.tasks)
        return [task for task in self.tasks if task in names]

    def sample(self, split: str, tasks: Names, ids: Any = None) -> Sample:
        refuse_unknown("split", [split], SCORED)
        if ids is not None:
            ids = [ids] if isinstance(ids, str) else list(ids)
        if strays := len(set(ids or ()) - set(self.data.documents["id"])):
            raise InputError(
                f"{strays:,} of the ids name no document. Give ids as text, as in study.documents['id']."
            )
        return Sample(self.data, {"corpus": self.corpus}, split, self._chosen(tasks), ids)

    def _entries(self, runs: Runs, split: str) -> list[Contender]:
        if runs is None and not self.runs:
            raise InputError("This study has no finished run yet. Run one of notebooks 02 to 07 first.")
        if runs is None:
            return [run for run in self.runs if split in run.splits]
        known: dict[str, Contender] = {"majority": "majority"}
        known |= {run.name: run for run in finished_runs(self.path)}
        wanted = [runs] if isinstance(runs, Run | str) else list(runs)
        refuse_unknown("run", [name for name in wanted if not isinstance(name, Run)], known)
        if strangers := [run for run in wanted if isinstance(run, Run) and run not in known.values()]:
            raise InputError(f"{strangers[0].name} belongs to another study. Score it with that one.")
        return [run if isinstance(run, Run) else known[run] for run in wanted]


def _create(path: StrPath, corpus: Corpus, choices: dict[str, Any], values: Preset) -> Study:
    folder = Path(path).expanduser().resolve()
    if folder.is_file():
        raise InputError(f"{path} is a file. Give a folder for the study.")
    documents = corpus.documents.assign(split=corpus.split).reset_index(drop=True)
    choices = choices | {"corpus": fingerprint(documents, ["id", "patient", "text", *corpus.tasks])}
    choices["split"] = fingerprint(documents, ["id", "split"])
    store(folder, corpus, documents, choices, values)
    study = Study.open(folder)
    refuse_another(path, study, corpus, documents, choices)
    return study


def _seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"The seed is {seed!r}. Give a whole number from 0 to {2**32 - 1}.")
    return int(seed)
