import json
import shutil

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb


@pytest.fixture(scope="module", params=["keywords", "bert-max-pool", "hisan"])
def folder(request, make_study, tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study")).train(request.param).path / "model"


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


def test_rows_keep_their_order_and_an_empty_one_gets_no_code(folder):
    model = nb.load_model(folder)
    texts = pd.Series(["Left LUNG, with necrosis.", " ", None, "right colon"], index=list("dcba"))
    table = model.predict(texts)
    assert " ".join(table) == "side side_confidence site site_confidence codes codes_confidence"
    assert table.index.tolist() == list("dcba")
    assert (
        table["site"].isna().tolist()
        == (table["site_confidence"] == 0).tolist()
        == [False, True, True, False]
    )
    assert table["codes"][1:3].tolist() == [[], []]
    assert table["site_confidence"].iloc[3] == pytest.approx(
        model.predict("right colon")["site_confidence"].item(), abs=1e-5
    )


def test_a_dict_gives_its_values_under_its_keys_and_broken_unicode_is_read(folder):
    model, texts = nb.load_model(folder), {"colon": "left lung", "lung": "right colon \ud800"}
    assert model.predict(texts).equals(model.predict(list(texts.values())).set_axis(list(texts)))


def test_no_texts_give_no_rows(folder):
    model = nb.load_model(folder)
    assert model.predict([]).shape == (0, 6)
    assert model.predict_proba(iter([]))["site"].shape == (0, 5)


def test_machine_settings_change_no_probability(folder):
    texts = ["left lung " * 80, "colon"]
    small = nb.load_model(folder, device="cpu", precision=None, tokens_per_pass=1).predict_proba(texts)
    np.testing.assert_allclose(small["site"], nb.load_model(folder).predict_proba(texts)["site"], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda folder: nb.load_model(folder.parents[2]), "not a model folder"),
        (lambda folder: nb.load_model(folder, epochs=2), "Unknown machine setting"),
        (lambda folder: nb.load_model(folder, device="gpu"), "device='gpu'"),
        (lambda folder: nb.load_model(folder).predict(pd.DataFrame({"text": ["a"]})), "text column"),
        (lambda folder: nb.load_model(folder).predict(["a", "b" * 1_000_001]), "Text 2 has 1,000,001"),
        (lambda folder: nb.load_model(folder).explain("b" * 1_000_001, task="site"), "limit is 1,000,000"),
        (lambda folder: nb.load_model(folder).cutoff("Site"), "Did you mean 'site'"),
        (lambda folder: nb.load_model(folder).cutoff("site", target=97), "0.50 to 0.99"),
    ],
)
def test_bad_input_is_named(folder, call, message):
    with pytest.raises(nb.InputError, match=message):
        call(folder)


def test_any_missing_or_damaged_file_is_named(copy):
    for file in sorted(copy.iterdir()):
        whole = file.read_bytes()
        for damaged in (None, whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1])):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(nb.InputError, match=file.name):
                nb.load_model(copy)
        file.write_bytes(whole)


def test_a_well_formed_edit_is_refused_and_a_new_layout_is_not(copy, edit_json):
    edit_json(copy / "model.json", lambda record: None)
    assert "breast" in nb.load_model(copy).predict_proba("left")["site"]
    edit_json(copy / "model.json", lambda record: record["tasks"][1]["labels"].__setitem__(0, "brain"))
    with pytest.raises(nb.InputError, match=r"model\.json is damaged"):
        nb.load_model(copy)


def test_any_missing_or_unfit_field_is_refused(copy, edit_json):
    whole = (copy / "model.json").read_text(encoding="utf-8")
    record = json.loads(whole)
    changes = [
        lambda r: r.update(model="bert-mean-pool"),
        lambda r: r["tasks"].pop(),
        lambda r: r["calibrations"].pop(),
        lambda r: r["tasks"][1]["labels"].pop(),
        lambda r: r["calibrations"][0]["cutoffs"].pop(),
        lambda r: r["settings"].pop("cleaning"),
        lambda r: r["settings"].update(cleaning="other"),
    ]
    parts = [lambda r: r, lambda r: r["tasks"][2], lambda r: r["calibrations"][0], lambda r: r["profile"]]
    for part in parts:
        for key in part(record):
            changes.append(lambda r, part=part, key=key: part(r).pop(key))
            changes.append(lambda r, part=part, key=key: part(r).update({key: "other"}))
    for change in changes:
        (copy / "model.json").write_text(whole, encoding="utf-8")
        edit_json(copy / "model.json", change)
        with pytest.raises(nb.InputError, match=r"model\.json is damaged"):
            nb.load_model(copy)
