from pathlib import Path

import pytest

import nbhelpers as nb
from nbhelpers import settings as config
from nbhelpers.study import catalogue
from nbhelpers.study.catalogue import CATALOGUE


@pytest.mark.parametrize("name", config.PRESETS)
def test_a_preset_serves_every_model_and_holds_nothing_that_is_ignored(name):
    preset = config.read_preset(name)
    for model, recipe in CATALOGUE.items():
        fields = type(catalogue.resolve(model, preset, {})).model_fields
        assert {*preset.get(recipe.family, {}), *preset.get(model, {})} <= fields.keys()
    assert preset.keys() <= {"all", *catalogue.FAMILIES, *CATALOGUE}
    assert preset["all"].keys() <= set(catalogue.SETTING_NAMES)


@pytest.mark.parametrize("preset", config.PRESETS)
def test_a_rate_belongs_to_its_encoder(preset, tmp_path):
    def rate(encoder, **changes):
        changes["encoder"] = encoder
        return catalogue.resolve("bert-first", config.read_preset(preset), changes).learning_rate

    assert rate("bert-base") == rate("modernbert") == rate("someone/else") <= 5e-5
    assert rate("bert-base") < rate("minilm") < rate("bert-tiny") == rate(config.ENCODERS["bert-tiny"])
    for name, width in {"bert-tiny": 128, "minilm": 384, "bert-base": 768}.items():
        (tmp_path / "config.json").write_text(f'{{"hidden_size": {width}}}', encoding="utf-8")
        assert rate(tmp_path) == rate(name)
    assert rate("bert-base", learning_rate=0.5) == 0.5


def test_the_nearer_source_of_a_value_wins():
    preset = {"all": {"epochs": 1, "patience": 1, "batch_size": 1}, "cnn-ml": {"patience": 3, "epochs": 3}}
    preset["cnn"] = {"batch_size": 2, "patience": 2}
    settings = catalogue.resolve("cnn-ml", preset, {"epochs": 4, "patience": None})
    assert (settings.batch_size, settings.patience, settings.epochs) == (2, 3, 4)


def test_a_preset_does_not_undo_what_makes_a_model_that_model():
    preset = {"all": {"cleaning": "gao"}, "bert": {"window": 62}}
    assert catalogue.resolve("bert-long", preset, {}).window == 0
    assert catalogue.resolve("keywords", preset, {"cleaning": "gao"}).cleaning == "light"


def test_settings_that_a_model_does_not_use_are_ignored():
    assert catalogue.resolve("cnn", {}, {"window": 30, "encoder": "minilm"}) == catalogue.resolve(
        "cnn", {}, {}
    )
    assert catalogue.resolve("cnn", {}, {"first_pieces": 510, "encoder": "minilm"}).encoder == "minilm"


@pytest.mark.parametrize("spelling", ["Bio_ClinicalBERT", Path("emilyalsentzer/Bio_ClinicalBERT")])
def test_an_encoder_has_one_spelling(spelling):
    assert catalogue.resolve("bert-first", {}, {"encoder": spelling}).encoder == "bio-clinicalbert"


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("cnn", {"epohcs": 1}, "Did you mean 'epochs'"),
        ("bert-maxpool", {}, "Did you mean 'bert-max-pool'"),
        ("cnn", {"epochs": 0}, "epochs=0"),
        ("cnn", {"epochs": 1.5}, "epochs=1.5"),
        ("cnn", {"dropout": 1}, "dropout=1"),
        ("cnn", {"learning_rate": float("nan")}, "learning_rate=nan"),
        ("tfidf", {"costs": []}, "costs"),
        ("tfidf", {"cleaning": "none"}, "'gao' or 'light'"),
        ("bert-max-pool", {"overlap": 510}, "overlap must be from 0 to 509"),
        ("hisan", {"attention_size": 100}, "multiple of attention_heads"),
    ],
)
def test_a_bad_setting_is_named(model, changes, message):
    with pytest.raises(nb.InputError, match=message):
        catalogue.resolve(model, {}, changes)


def test_check_leaves_rules_between_settings_to_the_preset():
    catalogue.check({"attention_size": 100})
    with pytest.raises(nb.InputError, match="attention_size=-1"):
        catalogue.check({"attention_size": -1})


def test_a_folder_comes_before_the_short_name_that_it_bears(encoder_copy, monkeypatch):
    monkeypatch.chdir(encoder_copy.rename(encoder_copy.with_name("bert-tiny")).parent)
    assert catalogue.resolve("bert-first", {}, {"encoder": "bert-tiny"}).encoder == "./bert-tiny"
