"""What a run is called, what reuse says, and training again."""

from datetime import date

import pytest

import nbhelpers as nb


def test_reuse_says_when_the_run_was_trained(tiny_study, capsys):
    before = date.today().isoformat()
    run = tiny_study.train("keywords")
    assert "reusing" not in capsys.readouterr().out
    assert before <= run.trained[:10] <= date.today().isoformat()
    tiny_study.train("keywords")
    assert f"keywords: reusing the run trained on {run.trained}; again=True" in capsys.readouterr().out


def test_again_trains_a_version_that_is_not_pooled_with_the_old_one(tiny_study):
    old = [tiny_study.train("keywords", seed=seed) for seed in (0, 1)]
    new = tiny_study.train("keywords", again=True)
    assert new.name == "keywords (version=2)" and new.path != old[0].path
    assert tiny_study.train("keywords") == new
    assert tiny_study.train("keywords", seed=1) == old[1]
    later = [tiny_study.train("keywords", seed=1, again=True), tiny_study.train("keywords", seed=2)]
    assert {run.method_id for run in later} == {new.method_id} != {run.method_id for run in old}
    assert len(tiny_study.runs) == 5
    assert tiny_study.train("tfidf", again=True).name == "tfidf"


def test_a_name_is_only_a_name(tiny_study):
    first = tiny_study.train("keywords", max_terms=50)
    assert tiny_study.train("keywords", max_terms=50, name="Few words") == first
    second = tiny_study.train("keywords", max_terms=50, name="Few words", seed=1)
    assert [run.name for run in tiny_study.runs] == ["Few words", "Few words (seed=1)"]
    assert (second.method, second.method_id) == ("Few words", first.method_id)
    assert tiny_study.train("keywords", max_terms=50).name == "Few words"
    other = tiny_study.train("tfidf", name="Few words")
    assert other.name.startswith("Few words #") and other.method_id != first.method_id
    assert tiny_study.train("tfidf", name="Few words").name == other.name
    with pytest.raises(nb.InputError, match="taken by the package"):
        tiny_study.train("tfidf", name="majority")


def test_real_text_gets_the_cpu_preset_and_a_stored_study_keeps_its_own(reports, tmp_path):
    real = nb.load_corpus(reports(), text="text", labels="side", split="fold")
    assert nb.Study.create(tmp_path / "real", real).settings("bert-first")["window"] is None
    assert nb.Study.create(tmp_path / "made-up", nb.load_corpus("synthetic", documents=60)).preset == "demo"
    nb.Study.create(tmp_path / "stored", real, preset="demo")
    assert nb.Study.create(tmp_path / "stored", real).preset == "demo"
