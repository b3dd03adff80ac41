import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers import settings as config
from nbhelpers.study import trainer


@pytest.fixture(scope="module")
def trained(make_study, reports, tmp_path_factory):
    """Two runs. One test report has a site, and another a code, that train never held."""
    table = reports()
    table.loc[29, "site"] = "thymus"
    table.at[28, "codes"] = [*table.at[28, "codes"], "Q9"]
    study = make_study(tmp_path_factory.mktemp("trained"), table)
    study.train("keywords", costs=[2])
    study.train("bert-first", tasks="site")
    return study


def test_the_same_study_reopens_in_any_row_order(trained, make_study):
    table = trained.documents.drop(columns="patient").rename(columns={"split": "fold"})
    again = make_study(trained.path, table[::-1])
    assert again.runs == nb.Study.open(trained.path).runs == trained.runs
    assert [run.name for run in again.runs] == ["bert-first (tasks=site)", "keywords (costs=[2.0])"]
    assert again.tasks == {"side": "single", "site": "single", "codes": "multi"}
    pd.testing.assert_frame_equal(again.documents, trained.documents)


@pytest.mark.parametrize(
    ("cell", "options", "what"),
    [
        (("text", "other words"), {}, "corpus"),
        (("site", "bone"), {}, "corpus"),
        (("fold", "test"), {}, "split"),
        (None, {"split_seed": 1}, "split_seed"),
        (None, {"preset": "cpu"}, "preset"),
        (None, {"encoder": "minilm"}, "encoder"),
    ],
)
def test_another_study_is_refused(tiny_study, make_study, reports, cell, options, what):
    table, before = reports(), tiny_study.documents
    if cell:
        table.loc[3, cell[0]] = cell[1]
    with pytest.raises(nb.InputError, match=rf"another {what}\b"):
        make_study(tiny_study.path, table, **options)
    pd.testing.assert_frame_equal(nb.Study.open(tiny_study.path).documents, before)


def test_opening_too_early_names_the_notebook(tmp_path, tiny_study):
    with pytest.raises(nb.InputError, match="01_data_prep"):
        nb.Study.open(tmp_path / "nothing")
    with pytest.raises(nb.InputError, match="02 to 07"):
        tiny_study.scores()


@pytest.mark.parametrize(
    ("change", "message"), [(lambda r: r.update(format=99), "Upgrade"), (lambda r: r.pop("name"), "damaged")]
)
def test_a_newer_or_damaged_study_is_refused_and_such_a_run_is_named(
    trained, tmp_path, edit_json, capsys, change, message
):
    copy = shutil.copytree(trained.path, tmp_path / "copy")
    edit_json(next(copy.rglob("run.json")), change)
    assert len(nb.Study.open(copy).runs) == len(trained.runs) - 1
    assert message in capsys.readouterr().out
    edit_json(copy / "study.json", change)
    with pytest.raises(nb.InputError, match=message):
        nb.Study.open(copy)


def test_no_patient_crosses_a_split_and_no_seed_moves_it(tmp_path):
    study = nb.Study.create(tmp_path, nb.load_corpus("synthetic", documents=80), preset="smoke")
    documents = study.documents
    assert documents["patient"].duplicated().any()
    assert documents.groupby("patient")["split"].nunique().max() == 1
    run = study.train("keywords", tasks="site", seed=7)
    assert run.predictions()["id"].tolist() == documents.query("split == 'test'")["id"].tolist()


def test_the_folder_holds_no_pickle(trained):
    starts = {".json": (0, b'{["'), ".parquet": (0, b"P"), ".safetensors": (8, b"{")}
    for file in trained.path.rglob("*"):
        if file.is_file() and file.suffix != ".lock":
            place, allowed = starts[file.suffix]
            assert file.read_bytes()[place] in allowed


def test_the_same_request_retrains_nothing(trained, monkeypatch, encoder_copy):
    monkeypatch.delattr(trainer, "calibrate")
    bert, keywords = trained.runs
    machine = {"device": "cpu", "precision": "float32", "tokens_per_pass": 7, "processes": 3}
    assert trained.train("bert-first", tasks=["site"], activation_checkpointing=True, **machine) == bert
    assert trained.train("bert-first", tasks="site", encoder=encoder_copy, epochs=1, filters=3) == bert
    assert trained.train("keywords", tasks=["codes", "site", "side"], costs=(2.0,), scratch=True) == keywords
    assert not keywords.scratch


@pytest.mark.parametrize("model", ["bert-multilabel-attention", "cnn-ml", "hisan-ml", "tfidf"])
def test_every_other_setting_makes_another_request(trained, model):
    others = {"cleaning": "light", "schedule": "linear", "word_vectors": "encoder", "costs": [2]}
    others |= {
        "encoder": "minilm",
        "lowercase": False,
        "head_learning_rate": 0.5,
        "adam_beta2": 0.5,
        "dropout": 0.3,
    }
    others |= {"attention_dropout": 0.3, "text_rules": 1, "pretrain_learning_rate": 0.5}
    others |= {"class_weight": "balanced"}
    requests = [{}, {"seed": 1}, {"tasks": "site"}]
    for name, value in trained.settings(model, first_pieces=9).items():
        if name in others:
            requests.append({name: others[name]})
        elif name not in config.MACHINE:
            requests.append({name: not value if isinstance(value, bool) else 2 * value or 1})
    asked = [trained.request(model, **{"first_pieces": 9, **changes}) for changes in requests]
    jobs = [trained.trainer(request) for request in asked]
    assert len({job.request.id for job in jobs}) == len({job.name for job in jobs}) == len(requests)


def test_a_changed_setting_or_encoder_is_a_new_run(tiny_study, encoder_copy, write_bert):
    first = tiny_study.train("bert-max-pool", encoder=encoder_copy)
    capped = tiny_study.train("bert-max-pool", max_windows=1)
    write_bert(encoder_copy, seed=1)
    rewritten = tiny_study.train("bert-max-pool", encoder=encoder_copy)
    assert capped.name == "bert-max-pool (max_windows=1)"
    assert len({run.name for run in tiny_study.runs}) == 3
    assert not any(
        run.probabilities("site").equals(first.probabilities("site")) for run in (capped, rewritten)
    )


def test_a_scratch_run_stays_out_of_the_tables_until_asked_for(tiny_study):
    kept, scratch = tiny_study.train("tfidf"), tiny_study.train("keywords", scratch=True)
    assert tiny_study.runs == [kept]
    assert set(tiny_study.scores(metrics="headline")["run"]) == {"tfidf"}
    assert set(tiny_study.scores(scratch, metrics="headline")["run"]) == {"keywords"}
    assert tiny_study.train("keywords") == scratch
    assert tiny_study.runs == [kept, scratch]


def test_scores_come_from_the_predictions_and_unseen_labels_are_errors(trained):
    run = trained.runs[1]
    scores = trained.scores([run, "majority"])
    assert " ".join(scores) == "run model encoder seed task split n metric value low high"
    assert set(scores["n"]) == {5}
    value = scores.set_index(["run", "task", "metric"])["value"]
    saved = run.predictions()
    assert "thymus" not in run.probabilities("site")
    assert value[run.name, "site", "accuracy"] == (saved["site"] == saved["site_truth"]).mean() == 0.8
    found = sum(len({*a} & {*b}) for a, b in zip(saved["codes"], saved["codes_truth"], strict=True))
    assert found < saved["codes_truth"].map(len).sum()
    assert value[run.name, "codes", "micro_recall"] == found / saved["codes_truth"].map(len).sum()


def test_differences_are_from_the_best_on_val_or_a_chosen_reference(trained):
    bert, keywords = trained.runs
    assert keywords.val_scores["site"] > bert.val_scores["site"]
    table = trained.compare(metrics="accuracy")
    assert " ".join(table) == "run reference task metric difference low high p_adjusted"
    assert table[["run", "reference", "task"]].to_numpy().tolist() == [[bert.name, keywords.name, "site"]]
    first, second = trained.scores(tasks="site", metrics="accuracy")["value"]
    assert table["difference"].item() == pytest.approx(first - second)
    assert set(trained.compare(reference="majority", metrics="headline")["run"]) == {bert.name, keywords.name}


def test_ids_choose_the_documents_to_score(trained):
    runs = [*trained.runs, "majority"]
    assert set(trained.scores(runs, ids=["report-25", "report-26"], metrics="headline")["n"]) == {2}
    empty = trained.scores(runs, ids=[], metrics="headline")
    assert set(empty["n"]) == {0}
    assert empty["value"].isna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.train("cnn", tasks="Site"), "Did you mean 'site'"),
        (lambda study: study.train("cnn", seed=-1), "seed"),
        (lambda study: study.train("cnn", word_vectors="nowhere.bin"), "no file"),
        (lambda study: study.train("cnn", min_documents=99), "No word occurs in 99"),
        (lambda study: study.scores("keyword"), "Unknown run"),
        (lambda study: study.scores(split="train"), "Unknown split"),
        (lambda study: study.scores(ids=[25, "report-26"]), "1 of the ids name no document"),
        (lambda study: nb.Study.create(study.path, study.documents), "nb.load_corpus"),
    ],
)
def test_a_bad_request_is_named(trained, call, message):
    with pytest.raises(nb.InputError, match=message):
        call(trained)


def test_numpy_numbers_tuples_and_paths_make_the_same_request(trained, tiny_encoder):
    run = trained.runs[0]
    odd = {"tasks": tuple(run.tasks)[::-1], "seed": np.int64(0), "epochs": np.int32(1)}
    assert trained.train(run.model, encoder=Path(tiny_encoder), **odd) == run
    assert nb.split_into_pieces(["left lung"], encoder=Path(tiny_encoder)) == [["left", "lung"]]


def test_a_moved_study_keeps_its_runs(trained, tmp_path):
    moved = nb.Study.open(shutil.copytree(trained.path, tmp_path / "moved"))
    again = [moved.train("bert-first", tasks="site"), moved.train("keywords", costs=[2])]
    assert [run.seconds for run in again] == [run.seconds for run in trained.runs]
    assert moved.scores(metrics="headline").equals(trained.scores(metrics="headline"))


def test_a_run_of_another_study_is_refused(trained, tiny_study):
    with pytest.raises(nb.InputError, match="another study"):
        tiny_study.scores(trained.runs)


def test_pooled_seeds_are_one_method(tiny_study):
    runs = [tiny_study.train("cnn", seed=seed) for seed in (0, 1)]
    runs += [tiny_study.train(model) for model in ("hisan", "keywords")]
    chosen = {"tasks": "side", "metrics": "headline"}
    alone, pooled = (tiny_study.scores(runs, **chosen, pool_seeds=pool) for pool in (False, True))
    assert pooled[["run", "seeds"]].to_numpy().tolist() == [["cnn", 2], ["hisan", 1], ["keywords", 1]]
    assert pooled["value"][0] == pytest.approx(alone["value"][:2].mean())
    gaps = tiny_study.compare(runs, reference=runs[1], **chosen, pool_seeds=True)
    assert gaps[["run", "reference"]].to_numpy().tolist() == [["hisan", "cnn"], ["keywords", "cnn"]]
    assert gaps["low"].isna().tolist() == [True, False]
    assert gaps["difference"].tolist() == pytest.approx(pooled["value"][1:] - pooled["value"][0])


def test_metrics_may_be_any_iterable(tiny_study):
    runs, wanted = [tiny_study.train("keywords"), "majority"], ["micro_f1", "macro_f1"]
    assert tiny_study.scores(runs, metrics=iter(wanted)).equals(tiny_study.scores(runs, metrics=wanted))
