from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb

WORDS = {
    "breast": "breast ductal nipple axillary sentinel estrogen lobular mastectomy",
    "lung": "lung bronchus pleura hilar lobe alveolar wedge pulmonary",
}
FILLER = "the specimen is received in formalin and shows tumour with clear margins"
SUBSITES = {"breast": ["upper", "lower"], "lung": ["apex", "base"]}


def corpus(seed=0):
    rng, rows = np.random.default_rng(seed), []
    for number in range(300):
        site = list(WORDS)[number % 2]
        subsite, side = rng.choice(SUBSITES[site]), rng.choice(["left", "right"])
        text = " ".join([site, subsite, side, *rng.choice(WORDS[site].split(), 8), FILLER])
        rows.append(
            (text + " Rumpelstiltskin" * (number < 3), site, subsite, side if site == "breast" else None)
        )
    frame = pd.DataFrame(rows, columns=["text", "site", "subsite", "side"])
    return nb.load_corpus(frame, text="text", labels=["site", "subsite", "side"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return nb.Study.create(tmp_path_factory.mktemp("study"), corpus(), preset="smoke").train("keywords")


@pytest.fixture(scope="module")
def model(run):
    return nb.load_model(run.path)


def test_ordinary_reports_raise_no_doubt_but_for_the_field_that_is_left_blank(model):
    documents = corpus(seed=1).documents
    doubts = model.doubts_by_task(*model.read(documents["text"].tolist()))
    assert set(doubts["site"]) == set(doubts["subsite"]) == {""}
    assert (doubts["side"] != "").equals(documents["side"].isna())
    assert model.doubts(*model.read([])) == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Right breast biopsy: cancelled",
        "Season the chicken breast with salt and pepper, brown it in butter, then bake until the juices run.",
        f"breast upper left {WORDS['breast']} {WORDS['lung']} {FILLER}",
    ],
)
def test_a_short_foreign_or_mixed_text_is_unfamiliar(model, text):
    # The mixed text's site is a toss-up, so with its subsite it may make a combination, which goes first.
    assert model.doubts(*model.read([text]), tasks=["site"]) == ["unfamiliar text"]


def test_a_subsite_outside_its_site_is_doubted_unless_it_is_not_being_coded(model):
    found = model.read([f"breast upper left {WORDS['breast']} {FILLER}"])
    found[1]["subsite"][:] = np.array(model.specs["subsite"].labels) == "apex"
    assert model.doubts(*found) == ["combination unseen in training"]
    assert model.doubts(*found, tasks=["site", "side"]) == [""]


def test_no_word_is_stored_for_it(run):
    stored = (run.path / "model" / "doubts.safetensors").read_bytes().lower()
    assert [word for word in [*FILLER.split(), "rumpel"] if len(word) > 4 and word.encode() in stored] == []


def test_an_id_follows_the_content_and_not_the_request(run, model, tmp_path):
    same, other = (
        nb.Study.create(tmp_path / str(seed), corpus(seed), preset="smoke").train("keywords")
        for seed in (0, 1)
    )
    assert same.path.name == other.path.name
    assert nb.load_model(same.path).id == model.id != nb.load_model(other.path).id
    assert nb.load_model(run.export(tmp_path / "export")).id == model.id
    with pytest.raises(nb.InputError, match="already holds"):
        other.export(tmp_path / "export")


def test_only_a_model_of_synthetic_reports_says_so(model, tmp_path):
    assert (model.synthetic, model.notices) == (False, [])
    study = nb.Study.create(tmp_path / "study", nb.load_corpus("synthetic", documents=40), preset="smoke")
    exported = nb.load_model(study.train("keywords", tasks="site").export(tmp_path / "export"))
    assert exported.synthetic
    assert ["synthetic" in notice for notice in exported.notices] == [True]
    namesake = replace(corpus(), name=study.corpus)
    run = nb.Study.create(tmp_path / "namesake", namesake, preset="smoke").train("keywords", tasks="site")
    assert not nb.load_model(run.export(tmp_path / "real")).synthetic
