"""A user's estimator, outside answers and a registered head."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nbhelpers as nb
from nbhelpers.networks import heads
from nbhelpers.networks.train.batches import cross_entropy
from nbhelpers.study import catalogue


def forget_heads():
    for name in catalogue.CATALOGUE.keys() - set(catalogue.BUILT_IN):
        del catalogue.STRATEGIES[name]


@pytest.fixture(autouse=True)
def no_head_stays_registered():
    yield
    forget_heads()


def pipeline(last=None, **options):
    return make_pipeline(
        CountVectorizer(binary=True, **options), LogisticRegression() if last is None else last
    )


def truth(study, *splits):
    return study.documents.query("split in @splits")[["id", *study.tasks]].reset_index(drop=True)


class Mean(nb.layers.Head):
    def __init__(self, width, labels):
        super().__init__(labels)
        self.linear = torch.nn.Linear(width, labels, bias=False)

    def forward(self, states, mask):
        return self.linear((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)) + self.bias


@pytest.mark.slow
def test_the_manual_s_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", page, re.S):
        assert len(block.splitlines()) < 20
        exec(block, names)
    scores = names["study"].scores(metrics="headline")
    assert set(scores["model"]) == {
        "keywords",
        "cnn",
        "my-model",
        "first grade named",
        "outside model",
        "my-pool",
        "smooth-cnn",
    }
    rows = [label.get_text() for label in nb.plots.intervals(scores).axes[0].get_yticklabels()]
    assert rows == [run.name for run in names["study"].runs]


def test_an_estimator_gives_the_probabilities_that_it_gives_alone(tiny_study):
    run = tiny_study.train(pipeline(), name="org/my model")
    train, test = (tiny_study.documents.query("split == @split") for split in ("train", "test"))
    alone = pipeline().fit(train["text"], train["site"]).predict_proba(test["text"])
    np.testing.assert_allclose(run.probabilities("site"), alone, atol=1e-6)
    one = pipeline().fit(train["text"], ["Q2" in codes for codes in train["codes"]])
    np.testing.assert_allclose(run.probabilities("codes")["Q2"], one.predict_proba(test["text"])[:, 1], 1e-5)
    assert run.name == "org/my model" and run.path.parent == tiny_study.path / "runs"
    assert {file.suffix for file in run.path.iterdir()} == {".json", ".parquet", ".safetensors"}


@pytest.mark.parametrize("last", [LinearSVC(), RandomForestClassifier(20, max_features=None)])
def test_margins_and_lists_of_probabilities_are_taken_too(tiny_study, last):
    run = tiny_study.train(pipeline(last), name="other")
    assert run.val_scores["side"] == 1 and run.val_scores["codes"] > 0.9


def test_an_estimator_is_reused_only_if_it_answers_alike(tiny_study):
    def train(dropped, *steps, **options):
        def keep(text):
            return " ".join(word for word in text.split() if word not in dropped)

        return tiny_study.train(pipeline(*steps, preprocessor=keep), name="mine", tasks="side", **options)

    first = train([])
    assert train([]) == first
    others = [train(["left", "right"]), train([], LogisticRegression(C=2)), train([], seed=1)]
    assert len({run.name for run in [first, *others]}) == 4


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (pipeline(), {}, "name='my-model'"),
        (pipeline(), {"name": "Keywords"}, "taken by the package"),
        (pipeline(), {"name": "mine", "epochs": 2}, "takes no setting"),
        (LogisticRegression, {"name": "mine"}, "Give an instance"),
        (LogisticRegression(), {"name": "mine"}, "Put a vectoriser before it"),
    ],
)
def test_a_mistake_with_an_estimator_is_explained(tiny_study, estimator, options, message):
    with pytest.raises(nb.InputError, match=message):
        tiny_study.train(estimator, **options)
    assert not tiny_study.runs


def test_answers_score_as_counted_by_hand(tiny_study, tmp_path, capsys):
    answers = truth(tiny_study, "test")
    answers["side"] = [None, "up", *answers["side"][2:].str.upper()]
    answers["codes"] = ["", *answers["codes"][1:].str.join("; ")]
    answers[::-1].to_csv(tmp_path / "answers.csv", index=False)
    run = tiny_study.add_predictions("gpt-4o", tmp_path / "answers.csv")
    assert "1 label(s) given for side occur nowhere" in capsys.readouterr().out
    assert tiny_study.scores(run, metrics="accuracy")["value"].tolist() == pytest.approx([0.6, 1, 0.8])
    assert run.predictions()["side"][:2].tolist() == ["(no answer)", "up"]
    assert run.predictions()["side_confidence"].isna().all()
    assert tiny_study.add_predictions("gpt-4o", answers) == run
    assert tiny_study.add_predictions("gpt-4o", answers.assign(side="left")) != run


def test_answers_without_val_are_left_out_of_val_and_are_not_the_reference(tiny_study):
    bare, keywords = tiny_study.add_predictions("a", truth(tiny_study, "test")), tiny_study.train("keywords")
    assert set(tiny_study.scores(split="val")["run"]) == {"keywords"}
    assert set(tiny_study.compare([bare, keywords])["reference"]) == {"keywords"}
    with pytest.raises(nb.InputError, match="a has no answers for the val split"):
        tiny_study.scores(bare, "val")
    assert tiny_study.add_predictions("b", truth(tiny_study, "train", "val", "test")).val_score == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.replace({"id": {"report-26": "26"}}), r"\('26'\) are not in the study"),
        (lambda t: pd.concat([t, t[-1:]]), r"\('report-29'\) are repeated"),
        (lambda t: t[:-2], r"\('report-28', 'report-29'\) are missing from the test split"),
        (lambda t: t[1:], r"\('report-20'\) are missing from the val split"),
        (lambda t: t[["id"]].assign(sight="lung"), "named after a task: side, site, codes"),
        (lambda t: t.drop(columns="id"), "no column 'id'"),
    ],
)
def test_answers_that_do_not_fit_the_study_are_named(tiny_study, change, message):
    with pytest.raises(nb.InputError, match=message):
        tiny_study.add_predictions("vendor", change(truth(tiny_study, "val", "test")))


def test_predictions_alone_cannot_be_exported_explained_or_blended(tiny_study, tmp_path):
    ours = [tiny_study.train(model) for model in ("tfidf", "keywords")]
    answers = tiny_study.add_predictions("vendor", truth(tiny_study, "val", "test"))
    for run in (answers, tiny_study.train(pipeline(), name="mine")):
        assert not run.loadable
        with pytest.raises(nb.InputError, match="holds predictions only"):
            run.export(tmp_path / "model")
        with pytest.raises(nb.InputError, match="holds predictions only"):
            nb.load_model(run.path)
        with pytest.raises(nb.InputError, match="holds predictions only"):
            tiny_study.train("ensemble", members=[*ours, run])
    assert set(tiny_study.train("ensemble").settings["members"]) == {run.path.name for run in ours}


@pytest.mark.parametrize("body", catalogue.BODIES)
def test_a_head_trains_on_each_body_and_its_study_opens_without_it(tiny_study, body):
    nb.register_model("my-mean", body=body, head=Mean)
    run, texts = tiny_study.train("my-mean"), tiny_study.documents["text"][25:]
    model = nb.load_model(run.path)
    np.testing.assert_allclose(model.predict_proba(texts)["site"], run.probabilities("site"), atol=1e-5)
    with pytest.raises(nb.InputError, match="Give it a method shares"):
        model.explain("left lung", task="site")
    with pytest.raises(nb.InputError, match="processes=1"):
        tiny_study.train("my-mean", seed=1, processes=2)

    forget_heads()
    study = nb.Study.open(tiny_study.path)
    assert study.runs == [run] and not run.loadable
    assert len(study.scores(metrics="headline")) == 3
    with pytest.raises(nb.InputError, match=f"register_model\\('my-mean', body='{body}'"):
        nb.load_model(run.path)
    nb.register_model("my-mean", body=body, head=nb.layers.TargetAttention)
    with pytest.raises(nb.InputError, match="head it was trained with"):
        nb.load_model(run.path)


def test_an_edited_head_is_a_new_run(tiny_study):
    def train(body, scale=1):
        names = {"Mean": Mean, "scale": scale}
        exec(f"class Mine(Mean):\n    def forward(self, states, mask):\n        return {body}", names)
        nb.register_model("mine", body="cnn", head=names["Mine"])
        return tiny_study.train("mine")

    first = train("2 * super().forward(states, mask)")
    assert train("2 * super().forward(states, mask)") == first != train("3 * super().forward(states, mask)")
    assert len({train("scale * super().forward(states, mask)", scale) for scale in (4, 5)}) == 2
    with pytest.raises(nb.InputError, match=r"must return \(documents, labels\)"):
        train("self.linear(states)")


@pytest.mark.parametrize(
    ("name", "body", "head", "message"),
    [
        ("cnn", "cnn", Mean, "taken"),
        ("mine", "lstm", Mean, "Unknown body"),
        ("mine", "cnn", dict, "subclass"),
    ],
)
def test_a_wrong_registration_is_refused(name, body, head, message):
    with pytest.raises(nb.InputError, match=message):
        nb.register_model(name, body=body, head=head)


def test_outside_seeds_pool_by_name_and_other_answers_start_a_new_version(tiny_study):
    answers = truth(tiny_study, "test")[["id", "side"]]

    def add(wrong, seed):
        changed = answers.assign(side=answers["side"].mask(answers.index < wrong))
        return tiny_study.add_predictions("llm", changed, seed=seed)

    first, second = [add(0, 0), add(1, 1)], [add(2, 0), add(3, 1)]
    assert add(1, 1) == first[1]
    assert [run.name for run in second] == [
        "llm (version=2, tasks=side)",
        "llm (version=2, seed=1, tasks=side)",
    ]
    assert first[0].method_id == first[1].method_id != second[0].method_id == second[1].method_id
    assert all(run.has_luck for run in first)
    assert not tiny_study.add_predictions("rule", answers).has_luck
    assert tiny_study.add_predictions("rule", answers, seed=0).has_luck


def test_outside_probabilities_score_and_rank_as_the_run_that_gave_them(tiny_study):
    ours = tiny_study.train("keywords")
    tables = {
        task: pd.concat([ours.probabilities(task, split) for split in ("test", "val")]).iloc[::-1, ::-1]
        for task in ours.tasks
    }
    tables["side"] = tables["side"].rename(columns=str.upper).reset_index()
    theirs = tiny_study.add_predictions("copy", probabilities=tables)
    assert theirs.thresholds == ours.thresholds
    pd.testing.assert_frame_equal(theirs.predictions(), ours.predictions())
    pd.testing.assert_series_equal(tiny_study.scores(theirs)["value"], tiny_study.scores(ours)["value"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table / 2, "add up to 1"),
        (lambda table: table.assign(left=np.nan), "numbers from 0 to 1"),
        (lambda table: table.assign(left=2, right=-1), "numbers from 0 to 1"),
        (lambda table: table.set_axis(["left", "Left"], axis=1), "one column a label"),
        (lambda table: table.reset_index(drop=True), "not in the study"),
        (lambda table: table[1:], "missing from the test split"),
        (lambda table: table.to_numpy(), "as a DataFrame"),
    ],
)
def test_probabilities_that_cannot_be_are_refused(tiny_study, change, message):
    table = pd.DataFrame(0.5, truth(tiny_study, "test")["id"], ["left", "right"])
    with pytest.raises(nb.InputError, match=message):
        tiny_study.add_predictions("vendor", probabilities={"side": change(table)})


def test_probabilities_of_the_class_2_0_are_those_of_the_label_2(make_study, reports, tmp_path):
    table = reports()
    table["side"] = table["side"].map({"left": 1.0, "right": 2.0})
    study = make_study(tmp_path, table)
    sides = truth(study, "test").set_index("id")["side"]
    run = study.add_predictions(
        "vendor", probabilities={"side": pd.get_dummies(sides.astype(float), dtype=float)}
    )
    assert run.predictions()["side"].tolist() == sides.tolist()


def test_luck_is_what_the_family_its_members_or_the_estimator_say(tiny_study):
    ours = {model: tiny_study.train(model) for model in ["tfidf", "keywords", "autocoder", "trees", "cnn"]}
    assert [model for model, run in ours.items() if run.has_luck] == ["autocoder", "trees", "cnn"]
    assert not tiny_study.train("ensemble", members=["tfidf", "keywords"]).has_luck
    assert tiny_study.train("ensemble", members=["trees", "cnn"]).has_luck
    assert not tiny_study.train(pipeline(MultinomialNB()), name="bayes").has_luck
    forests = [tiny_study.train(pipeline(RandomForestClassifier(3)), name="forest", seed=s) for s in (0, 1)]
    assert forests[0].has_luck and forests[0].method_id == forests[1].method_id


def test_a_loss_is_trained_on_and_an_edited_one_is_a_new_run(tiny_study):
    def train(scale):
        def loss(logits, targets, multilabel):
            return scale * cross_entropy(logits, targets, multilabel)

        nb.register_model("mine", body="cnn", head=nb.layers.MeanPool, loss=loss)
        return tiny_study.train("mine")

    plain, once, twice = tiny_study.train("cnn"), train(1), train(2)
    assert train(1) == once != twice
    assert once.probabilities("site").equals(plain.probabilities("site"))
    assert twice.history["loss"][0] == pytest.approx(2 * plain.history["loss"][0])
    nb.register_model("mine", body="cnn", head=nb.layers.MeanPool, loss=lambda logits, *_: logits.mean())
    with pytest.raises(nb.InputError, match="a loss for each document"):
        tiny_study.train("mine")


def test_a_head_added_to_the_package_keeps_label_titles(tiny_study, monkeypatch):
    monkeypatch.setattr(heads, "Added", type("Added", (heads.CamlAttention,), {}), raising=False)
    catalogue.STRATEGIES["added"] = catalogue.Recipe("cnn", "Added")
    assert tiny_study.settings("added", label_titles=True)["label_titles"]
    assert not tiny_study.settings("cnn", label_titles=True)["label_titles"]
