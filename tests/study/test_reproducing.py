"""A reader's folder of results: what goes in, in which order, and what is refused."""

import json
import shutil
from types import SimpleNamespace

import pytest

import nbhelpers as nb
from nbhelpers.networks.train import loop
from nbhelpers.storage import claimed
from nbhelpers.study import reproducing
from nbhelpers.study.reproducing import Reproduction

pytestmark = pytest.mark.slow

PLAN = """
[dataset.own]
scored = ["site", "findings"]
probabilities = ["site"]
preset = "smoke"
settings = { tasks = ["site", "findings"] }
[dataset.own.run]
both = { model = "ensemble", members = ["good", "poor"] }
few = { model = "keywords", train_documents = 40 }
bert = { model = "bert-first" }
good = { model = "keywords", seeds = [0, 1] }
poor = { model = "keywords", max_terms = 1 }
huge = { model = "bert-long", large = true }
[[claim]]
topic = "terms"
claim = "Terms help"
headline = true
dataset = "own"
first = ["poor", "good"]
second = "poor"
[[claim]]
topic = "rivals"
claim = "Waits for its rival"
paper = "Gao"
dataset = "own"
first = ["good", "bert"]
second = "poor"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "plan.toml").write_text(PLAN, encoding="utf-8")
    return tmp_path / "mine"


@pytest.fixture
def start(folder, plain_encoder, monkeypatch):
    """A function that gives the work on 150 synthetic reports, or on as many as `data_dir` says."""

    def load(_, data_dir):
        return nb.load_corpus("synthetic", documents=data_dir)

    monkeypatch.setattr(reproducing, "load_corpus", load)
    usual = {"study_dir": folder.parent / "runs", "encoder": plain_encoder, "data_dir": 150}
    return lambda **options: Reproduction("own", folder, **usual | options)


def order(work):
    return [f"{name}.{seed}" for name, seed in zip(work.runs["run"], work.runs["seed"], strict=True)]


def test_main_claims_come_first_and_only_narrows_the_plan(start):
    assert order(start()) == ["good.0", "poor.0", "good.1", "bert.0", "few.0", "both.0"]
    assert (
        order(start(only=["main"], seeds=[7]))
        == order(start(only=["terms"], seeds=[7, 7]))
        == ["good.7", "poor.7"]
    )
    assert order(start(only=["both", "huge"])) == ["good.0", "poor.0", "good.1", "huge.0", "both.0"]
    assert "huge.0" in order(start(preset="gpu"))
    with pytest.raises(nb.InputError, match="Did you mean 'rivals'"):
        order(start(only=["rival"]))


def test_the_results_score_as_their_study_does(start, folder):
    work = start(only=["both", "few"])
    work.check()
    for name, seed in zip(work.runs["run"], work.runs["seed"], strict=True):
        work.train(name, seed)
    assert work.runs["done"].all()
    published, tasks = nb.Published(folder), ["site", "findings"]

    poor = work.study.train("keywords", max_terms=1, tasks=tasks)
    seeds = [work.study.train("keywords", seed=seed, tasks=tasks) for seed in (0, 1)]
    table = nb.mean_scores([poor, *seeds], reference=poor, tasks=tasks)
    own = [table.loc[run.name] for run in (poor, *seeds)]
    scores, columns = published.scores("own"), ["value", "low", "high"]
    assert scores.loc["poor", columns].tolist() == pytest.approx(own[0][columns].tolist())
    good = (own[1]["value"] + own[2]["value"]) / 2
    assert scores.loc["good", "value"] == pytest.approx(good)
    assert scores["spread"].notna().to_dict() == {"good": True, "poor": False, "few": False, "both": False}
    assert published.runs("own").set_index("name").loc["few", "train_documents"] == 40
    assert len(published.runs("own").set_index("name").loc["both", "settings"]["members"]) == 2
    for name, seconds in {"good.0": 60, "good.1": 180, "poor.0": 30}.items():
        record = folder / "own" / f"{name}.json"
        record.write_text(
            json.dumps(json.loads(record.read_text(encoding="utf-8")) | {"seconds": seconds}),
            encoding="utf-8",
        )
    assert published.scores("own")["minutes"][["good", "poor", "both"]].tolist() == [2, 0.5, 2.5]
    judged, waiting = published.claims().to_dict("records")
    assert (judged["first"], judged["verdict"], waiting["verdict"]) == ("good", "held", "not run")
    assert judged["difference"] == pytest.approx(good - own[0]["value"])
    assert "text" not in published.documents("own")


def test_a_result_never_stands_in_for_another(start, folder, plain_encoder, tiny_encoder, tmp_path):
    start().train("bert")
    assert str(tmp_path.parent) not in "".join(
        path.read_text(encoding="utf-8") for path in folder.rglob("*.json")
    )
    assert nb.Published(folder).scores("own").loc["bert", "encoder"] == "plain"
    start(settings={"device": "cpu"}).check()

    namesake = shutil.copytree(tiny_encoder, tmp_path / "plain")
    for options, cause in [
        ({"encoder": tiny_encoder}, r"another encoder \(plain, not tiny\)"),
        ({"encoder": namesake}, "another encoder_contents"),
        ({"preset": "demo"}, "another preset"),
        ({"data_dir": 160, "study_dir": tmp_path / "other"}, "other documents"),
    ]:
        for call in (start(**options).check, lambda options=options: start(**options).train("good")):
            with pytest.raises(nb.InputError, match=cause):
                call()
    for edit, cause in [
        ('"bert-first", encoder = "bert-base"', "encoder"),
        (f'"bert-first", encoder = "{namesake.as_posix()}"', "encoder's contents"),
        ('"bert-first", epochs = 2', "epochs"),
        ('"bert-last"', "model"),
    ]:
        (folder / "plan.toml").write_text(PLAN.replace('"bert-first"', edit), encoding="utf-8")
        with pytest.raises(nb.InputError, match=f"bert.0.json differs from the plan in its {cause}"):
            start().check()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoder": "./missing"}, "not a folder"),
        ({"settings": {"epochs": 1}}, "epochs would change the runs"),
        ({"settings": {"device": "gpu"}}, "device='gpu'"),
        ({"seeds": [-1]}, "seed is -1"),
    ],
)
def test_the_check_refuses_before_anything_is_written(start, folder, options, cause):
    with pytest.raises(nb.InputError, match=cause):
        start(**options).check()
    assert [path.name for path in folder.iterdir()] == ["plan.toml"]


def test_a_claim_needs_no_topic_and_a_faulty_one_is_named(start, folder):
    plan = folder / "plan.toml"
    plan.write_text(PLAN.replace('topic = "rivals"', ""), encoding="utf-8")
    assert order(start(only=["terms"])) and nb.Published(folder).claims()["topic"].tolist() == ["terms", ""]
    for text, cause in [
        ('seconds = "poor"', "Claim 1 .* has no `second`"),
        ('second = "pour"', "mean 'poor'"),
    ]:
        plan.write_text(PLAN.replace('second = "poor"', text), encoding="utf-8")
        with pytest.raises(nb.InputError, match=cause):
            start()


def test_a_folder_of_other_files_is_left_alone(start, folder):
    (folder / "own").mkdir()
    (folder / "own" / "reports.csv").touch()
    with pytest.raises(nb.InputError, match="holds other files"):
        start().check()
    with pytest.raises(nb.InputError, match="cannot be written"):
        Reproduction("tcga", folder / "plan.toml", settings={"device": "cpu"}).check()


def test_jobs_share_the_runs_and_go_on_after_a_kill(start, folder, capsys):
    work = start(only=["main"])
    work.train("poor")
    with claimed(folder / "own" / "good.0.json"):
        work.train("good")
    assert "left to the job that is training it" in capsys.readouterr().out
    assert work.runs["done"].tolist() == [False, True, False]

    (folder / "own" / "poor.0.json").unlink()  # as if killed between its two files
    for name in ("good", "poor"):
        start().train(name)
    assert capsys.readouterr().out.count("val score") == 1
    assert work.runs["done"].tolist() == [True, True, False]


def test_the_estimate_counts_documents_epochs_and_seeds_and_trains_nothing(start, folder, monkeypatch):
    steps, step = [], loop.take_step  # a step takes one second, and nothing else takes any
    monkeypatch.setattr(loop, "take_step", lambda *each: steps.append(step(*each)))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: len(steps)))
    (folder / "plan.toml").write_text(
        PLAN.replace('"bert-first"', '"bert-first", epochs = 6, batch_size = 1'), encoding="utf-8"
    )
    work = start(only=["rivals"], seeds=[0, 1], settings={"device": "cpu"})
    cost, sizes = work.estimate(), work.study.documents["split"].value_counts()
    assert cost.loc["bert", "minutes"] == pytest.approx(2 * 6 * sizes["train"] / 60)
    assert cost.loc["good"].isna().tolist() == [False, True, True]
    assert len(steps) == 2 * 64 < 2 * sizes["train"] and not work.study.runs


def test_the_language_models_answers_come_from_the_published_folder(real_data, plain_encoder, tmp_path):
    options = {"study_dir": tmp_path, "data_dir": real_data / "tcga", "encoder": plain_encoder}
    Reproduction("pathrep", tmp_path / "mine", **options).train("gpt-4o", 1)
    mine, ours = nb.Published(tmp_path / "mine"), nb.Published()
    assert mine.documents("pathrep")["split"].equals(ours.documents("pathrep")["split"])
    assert mine.answers("pathrep", "gpt-4o", 1).equals(ours.answers("pathrep", "gpt-4o", 1))
