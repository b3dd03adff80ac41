"""Someone else's model or encoder folder runs no code. Links are followed; only what was loaded is saved."""

import json

import pytest

import nbhelpers as nb
from nbhelpers.model.pieces import Pieces
from nbhelpers.networks.encoder import load_encoder
from nbhelpers.storage import file_digest
from nbhelpers.study.model_folder import write_checked

OWN_CODE = {"AutoConfig": "own.Config", "AutoModel": "own.Model", "AutoTokenizer": ["own.Tokenizer", None]}


@pytest.fixture(autouse=True)
def nobody_is_asked(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("transformers asked whether to run code"))


@pytest.fixture
def exported(tiny_study, tmp_path):
    return tiny_study.train("bert-first", tasks="side").export(tmp_path / "model")


def resign(folder, more=()):
    record = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    del record["format"], record["checksum"]
    record["files"] = {name: file_digest(folder / name) for name in [*record["files"], *more]}
    write_checked(folder / "model.json", record)


def test_a_model_s_own_code_is_never_run(exported, edit_json):
    before = nb.load_model(exported).predict("left lung")
    asks = {"auto_map": OWN_CODE, "attn_implementation": "someone/kernel"}
    edit_json(exported / "networks.json", lambda layout: layout["encoder"].update(asks))
    resign(exported)
    assert nb.load_model(exported).predict("left lung").equals(before)
    edit_json(
        exported / "networks.json", lambda layout: layout["encoder"].update(model_type="blip_text_model")
    )
    resign(exported)
    with pytest.raises(nb.InputError, match="never run"):
        nb.load_model(exported)


def as_links(folder, store):
    """As DVC and git-annex leave a folder."""
    store.mkdir()
    for number, file in enumerate(list(folder.iterdir())):
        file.symlink_to(file.rename(store / str(number)))


def test_a_model_of_links_is_held_to_its_checksums(exported, tmp_path, needs_links):
    before = nb.load_model(exported).predict("left lung")
    as_links(exported, tmp_path / "store")
    assert nb.load_model(exported).predict("left lung").equals(before)
    (exported / "pieces.json").resolve().write_bytes(b"{}")
    with pytest.raises(nb.InputError, match=r"pieces\.json is missing or damaged"):
        nb.load_model(exported)


def test_a_model_lists_only_its_own_files(exported, tmp_path):
    (tmp_path / "outside.json").write_bytes(b"{}")
    resign(exported, ["../outside.json"])
    with pytest.raises(nb.InputError, match=r"outside\.json is missing"):
        nb.load_model(exported)


def test_nothing_unread_is_copied_from_an_encoder_of_links(encoder_copy, tiny_study, tmp_path, needs_links):
    as_links(encoder_copy, tmp_path / "store")
    (private := tmp_path / "private.txt").write_bytes(b"CANARY")
    for name in ("vocab.notes", "tokenizer.old.json", "merges.txt"):
        (encoder_copy / name).symlink_to(private)
    tiny_study.train("bert-first", encoder=encoder_copy, pretrain_epochs=0.2).export(tmp_path / "model")
    written = [*(tmp_path / "model").iterdir(), *tiny_study.path.glob("encoders/pretrained-*/*")]
    assert {"tokenizer_config.json", "pieces.json"} < {file.name for file in written}
    for file in written:
        assert not file.is_symlink()
        assert b"CANARY" not in file.read_bytes() and tmp_path.name.encode() not in file.read_bytes()


def test_an_encoder_s_options_name_no_code_and_no_other_file(encoder_copy, edit_json, tmp_path):
    before = Pieces.of(str(encoder_copy)).split("left lung")
    (encoder_copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    (outside := tmp_path / "outside.txt").write_text("not to be read", encoding="utf-8")
    options = {"auto_map": OWN_CODE, "vocab": str(outside), "vocab_file": str(outside)}
    (encoder_copy / "tokenizer_config.json").write_text(json.dumps(options), encoding="utf-8")
    edit_json(encoder_copy / "config.json", lambda config: config.update(auto_map=OWN_CODE))
    assert Pieces.of(str(encoder_copy)).split("left lung") == before
    assert type(load_encoder(str(encoder_copy))).__name__ == "BertModel"
    assert not (tmp_path / "ran").exists()


def test_an_encoder_s_shards_stay_inside_it(encoder_copy, tmp_path):
    weights = (encoder_copy / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"metadata": {}, "weight_map": {"pooler.dense.bias": str(weights)}}
    (encoder_copy / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    with pytest.raises(nb.InputError, match=r"cannot load.*checkpoint index"):
        load_encoder(str(encoder_copy))
