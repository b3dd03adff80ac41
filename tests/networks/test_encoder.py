"""Tiny folders with the quirks of real encoders."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import file_download
from huggingface_hub.utils import XetFileData, filter_repo_objects
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import nbhelpers as nb
from nbhelpers.model import hub
from nbhelpers.model.pieces import Pieces
from nbhelpers.networks.encoder import load_encoder

GOOGLE_CONFIG = {
    "attention_probs_dropout_prob", "hidden_act", "hidden_dropout_prob", "hidden_size", "initializer_range",
    "intermediate_size", "max_position_embeddings", "num_attention_heads", "num_hidden_layers",
    "type_vocab_size", "vocab_size",
}  # fmt: skip
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def vocabulary(tiny_encoder):
    return (Path(tiny_encoder) / "vocab.txt").read_text(encoding="utf-8").split()


def as_old_checkpoint(folder, model):
    (folder / "model.safetensors").unlink()
    old = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): value
        for name, value in model.state_dict().items()
    }
    torch.save(old, folder / "pytorch_model.bin")


def test_bluebert_has_no_model_type_and_old_weights(tmp_path, write_bert, edit_json, tiny_study):
    folder = tmp_path / "bluebert_like"
    written = write_bert(folder, kind=transformers.BertForPreTraining)
    as_old_checkpoint(folder, written)
    edit_json(folder / "config.json", lambda config: [config.pop(k) for k in config.keys() - GOOGLE_CONFIG])
    torch.testing.assert_close(
        load_encoder(str(folder)).state_dict(), written.bert.state_dict(), atol=0, rtol=0
    )
    run = tiny_study.train("bert-first", encoder=folder, window=510)
    assert (run.encoder, run.settings["lowercase"]) == ("bluebert_like", True)
    assert len(nb.load_model(run.path).predict(["left lung " * 400])) == 1


@pytest.mark.parametrize(("asked", "used"), [(None, False), (True, True)])
def test_bio_clinicalbert_is_cased_but_does_not_say(
    tmp_path, write_bert, vocabulary, tiny_study, asked, used
):
    folder = tmp_path / "clinical"
    as_old_checkpoint(folder, write_bert(folder, vocabulary=[*vocabulary, "ALL"]))
    run = tiny_study.train("bert-first", encoder=folder, cleaning="light", lowercase=asked)
    assert run.settings["lowercase"] is used
    upper, lower = nb.load_model(run.path).predict_proba(["ALL", "all"])["site"].to_numpy()
    assert np.allclose(upper, lower, atol=1e-6) is used


def test_biomedbert_has_other_special_ids_and_no_pooler(tmp_path, write_bert, vocabulary):
    special = ["[PAD]", "[MASK]", "[SEP]", "[UNK]", "[CLS]"]
    written = write_bert(tmp_path, vocabulary=[*special, *vocabulary[5:]], kind=transformers.BertForMaskedLM)
    as_old_checkpoint(tmp_path, written)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}', encoding="utf-8")
    pieces = Pieces.of(str(tmp_path))
    assert (pieces.opening, pieces.closing, pieces.unknown, pieces.limit) == (4, 2, 3, 510)
    assert pieces.split("LUNG [SEP]") == ["lung", "[", "s", "##e", "##p", "]"]
    loaded = load_encoder(str(tmp_path))
    torch.testing.assert_close(loaded.encoder.state_dict(), written.bert.encoder.state_dict())


def test_half_precision_weights_train_in_float32(tmp_path, write_bert):
    write_bert(tmp_path).half().save_pretrained(tmp_path)
    assert {values.dtype for values in load_encoder(str(tmp_path)).parameters()} == {torch.float32}


def test_no_code_is_fetched_for_the_layers(tiny_encoder):
    assert not load_encoder(tiny_encoder).train().use_kernels


def distilbert(folder, vocabulary):
    (folder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    return transformers.DistilBertConfig(
        vocab_size=len(vocabulary), dim=16, hidden_dim=24, n_layers=1, n_heads=2
    )


def roberta(folder, _):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    (folder / "vocab.json").write_text(
        json.dumps({piece: number for number, piece in enumerate(pieces)}), encoding="utf-8"
    )
    (folder / "merges.txt").write_text("#version: 0.2\n", encoding="utf-8")
    return transformers.RobertaConfig(vocab_size=len(pieces), max_position_embeddings=514, **SIZES)


def modernbert(folder, vocabulary):
    transformers.BertTokenizer(vocab={p: n for n, p in enumerate(vocabulary)}).save_pretrained(folder)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    return transformers.ModernBertConfig(
        vocab_size=len(vocabulary) + 20, max_position_embeddings=1024, local_attention=16, **ids, **SIZES
    )


@pytest.fixture
def write_other(tmp_path, vocabulary):
    def write(family):
        folder = tmp_path / family.__name__
        folder.mkdir()
        config = family(folder, vocabulary)
        config.initializer_range = 0.2
        torch.manual_seed(0)
        transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
        return folder

    return write


@pytest.mark.parametrize("model", ["bert-max-pool", "bert-multilabel-attention"])
@pytest.mark.parametrize("family", [distilbert, roberta, modernbert])
def test_other_families_train_and_score_alike_alone_or_padded(write_other, tiny_study, family, model):
    folder = write_other(family)
    run = tiny_study.train(model, encoder=folder, window=510, cleaning="light", activation_checkpointing=True)
    shutil.rmtree(folder)
    loaded = nb.load_model(run.path)
    texts = tiny_study.documents.query("split == 'test'")["text"].tolist()
    np.testing.assert_allclose(loaded.predict_proba(texts)["site"], run.probabilities("site"), atol=1e-5)
    batch = ["left lung " * 300, "colon </s> <pad> [SEP] [PAD] ulcer"]
    together, alone = loaded.predict_proba(batch)["site"], loaded.predict_proba(batch[1])["site"]
    np.testing.assert_allclose(together[1:], alone, atol=1e-5)


def test_roberta_keeps_its_own_special_ids_and_loses_two_positions(write_other):
    pieces = Pieces.of(str(write_other(roberta)))
    assert (pieces.opening, pieces.unknown, pieces.closing, pieces.limit) == (0, 3, 2, 510)
    assert not pieces.lowercase
    assert pieces.split("a</s>") == list("a</s>")


def test_bert_long_reads_past_512_in_one_window(write_other, tiny_study):
    run = tiny_study.train("bert-long", encoder=write_other(modernbert))
    assert run.settings["window"] == 1022
    texts = ["the " * start + ending * 300 for start in (700, 1022) for ending in ("lung ", "colon ")]
    near, other_near, far, other_far = nb.load_model(run.path).predict_proba(texts)["site"].to_numpy()
    assert not np.allclose(near, other_near, atol=1e-4)
    np.testing.assert_allclose(far, other_far, atol=1e-6)


def refusal(study, encoder, **settings):
    with pytest.raises(nb.InputError) as refused:
        study.train("bert-first", encoder=encoder, **settings)
    assert not study.runs
    return str(refused.value)


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "model.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut short"])
def test_an_incomplete_folder_is_refused(encoder_copy, tiny_study, name, damage):
    contents = (encoder_copy / name).read_bytes()
    (encoder_copy / name).unlink()
    if damage != "missing":
        (encoder_copy / name).write_bytes(contents[: len(contents) // 2] if damage == "cut short" else b"")
    assert name in (message := refusal(tiny_study, encoder_copy)) and "again" in message


def test_a_vocabulary_well_short_of_its_table_is_read(tmp_path, write_bert, vocabulary, tiny_study):
    write_bert(tmp_path / "spare", vocabulary=[*vocabulary, *map(str, range(1000, 1300))])
    (tmp_path / "spare" / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
    assert tiny_study.train("bert-first", encoder=tmp_path / "spare").encoder == "spare"
    (tmp_path / "spare" / "vocab.txt").write_text("\n".join(vocabulary[:200]) + "\n", encoding="utf-8")
    with pytest.raises(nb.InputError, match="another model"):
        Pieces.of(str(tmp_path / "spare"))


@pytest.mark.parametrize("error", [RuntimeError, AttributeError, ValueError])
@pytest.mark.parametrize(("kind", "load"), [("AutoModel", load_encoder), ("AutoTokenizer", Pieces.of)])
def test_a_fault_of_the_library_is_quoted_with_a_remedy(monkeypatch, tiny_encoder, kind, load, error):
    def fail(*_, **__):
        raise error("half imported")

    monkeypatch.setattr(getattr(transformers, kind), "from_pretrained", fail)
    with pytest.raises(nb.InputError, match=r"half imported.*restart the kernel"):
        load(tiny_encoder)


@pytest.mark.parametrize(
    "change",
    [
        {"num_hidden_layers": 3},
        {"num_hidden_layers": 1},
        {"hidden_size": 32},
        {"vocab_size": 30522},
        {"vocab_size": 50},
        {"vocab_size": None},
        {"model_type": "no-such-model"},
        {"model_type": "distilbert"},
    ],
    ids=str,
)
def test_a_config_of_another_model_is_refused(encoder_copy, tiny_study, edit_json, change):
    edit_json(encoder_copy / "config.json", lambda config: config.update(change))
    assert "again" in refusal(tiny_study, encoder_copy)


def test_weights_under_another_prefix_are_refused(encoder_copy, tiny_study):
    file = encoder_copy / "model.safetensors"
    save_file({f"module.{name}": values.clone() for name, values in load_file(file).items()}, file)
    assert "do not match" in refusal(tiny_study, encoder_copy)


def test_a_vocabulary_of_another_language_is_refused(tmp_path, write_bert, vocabulary, tiny_study):
    write_bert(tmp_path / "greek", vocabulary=[*vocabulary[:5], *"αβγδε"])
    assert "100% of this corpus as unknown" in refusal(tiny_study, tmp_path / "greek")


def test_a_wrong_path_or_window_is_named(tiny_study, tiny_encoder, tmp_path):
    assert "is not a folder" in refusal(tiny_study, tmp_path / "nowhere")
    assert "reads 510 pieces" in refusal(tiny_study, tiny_encoder, window=511)


def test_a_relative_path_that_is_missing_is_never_asked_of_the_hub(encoder_copy, make_study, monkeypatch):
    monkeypatch.setattr(hub, "_fetch", lambda name: pytest.fail(f"{name} went to the hub"))
    monkeypatch.chdir(encoder_copy.parents[1])
    study = make_study("study", encoder="encoder/tiny")
    assert make_study("study", encoder="encoder/tiny").encoder == study.encoder
    monkeypatch.chdir(study.path)
    for encoder in (None, "./elsewhere/tiny", Path("elsewhere/tiny"), Path("tiny"), "a/b/c"):
        assert "is not a folder" in refusal(study, encoder)


def test_format_1_reopens_with_its_relative_encoder(encoder_copy, make_study, monkeypatch, edit_json):
    monkeypatch.chdir(encoder_copy.parents[1])
    path = make_study("study", encoder="encoder/tiny").path
    edit_json(path / "study.json", lambda record: record["choices"].update(encoder="encoder/tiny"))
    edit_json(path / "study.json", lambda record: record.update(format=1))
    assert make_study("study", encoder="encoder/tiny").path == path


class TransportError(Exception):
    """Like those of the hub's HTTP client, it is neither an OSError nor a ValueError."""


@pytest.mark.parametrize("error", [TransportError, ConnectionError, ValueError, RuntimeError])
def test_any_failure_of_the_hub_is_an_input_error(monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(hub, "_cached", lambda repository: None)
    monkeypatch.setattr(huggingface_hub, "model_info", fail)
    with pytest.raises(nb.InputError, match=f"could not be fetched.*{error.__name__}.*downloaded copy"):
        hub.locate("bluebert")
    with pytest.raises(nb.InputError, match="Did you mean 'bluebert'"):
        hub.locate("bluebrt")


def test_a_cached_encoder_needs_no_network(monkeypatch, tiny_encoder, tmp_path):
    repository = tmp_path / "models--emilyalsentzer--Bio_ClinicalBERT"
    snapshot = shutil.copytree(tiny_encoder, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40, encoding="utf-8")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delattr(hub, "_fetch")
    assert hub.locate("Bio_ClinicalBERT") == snapshot
    (snapshot / "vocab.txt").unlink()
    with pytest.raises(nb.InputError, match="not on this machine"):
        hub.locate("bio-clinicalbert", download=False)


@pytest.mark.parametrize(
    ("files", "fetched"),
    [
        (["model.safetensors", "pytorch_model.bin", "tf_model.h5"], ["model.safetensors"]),
        (["pytorch_model.bin", "flax_model.msgpack"], ["pytorch_model.bin"]),
    ],
)
def test_only_one_copy_of_the_weights_is_fetched(monkeypatch, tiny_encoder, files, fetched):
    def download(repository, allow_patterns):
        assert list(filter_repo_objects(files, allow_patterns=allow_patterns)) == fetched
        return tiny_encoder

    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in files])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert hub.locate("someone/not-cached") == Path(tiny_encoder)


def test_an_encoder_trains_from_a_cache_in_the_hub_s_default_layout(
    monkeypatch, tiny_encoder, tiny_study, tmp_path, needs_links
):
    """The library's own code fills the cache, and puts the weights among its shared blobs."""

    def metadata(*, filename, **_):
        contents = Path(tiny_encoder, filename).read_bytes()
        etag = hashlib.sha256(contents).hexdigest()
        xet = XetFileData(file_hash=etag, refresh_route="") if filename.endswith(".safetensors") else None
        return filename, etag, "0" * 40, len(contents), xet, None

    def download(*, destination_path, filename, **_):
        shutil.copyfile(Path(tiny_encoder, filename), destination_path)

    cache = tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(file_download, "_get_metadata_or_catch_error", metadata)
    monkeypatch.setattr(file_download, "_download_to_tmp_and_move", download)
    for file in Path(tiny_encoder).iterdir():
        huggingface_hub.hf_hub_download("someone/tiny", file.name)
    monkeypatch.delattr(hub, "_fetch")

    assert (hub.locate("someone/tiny") / "model.safetensors").resolve().is_relative_to(cache / "blobs")
    cached = tiny_study.train("bert-first", encoder="someone/tiny", learning_rate=1e-3)
    local = tiny_study.train("bert-first", learning_rate=1e-3)
    np.testing.assert_array_equal(cached.probabilities("site"), local.probabilities("site"))


def test_a_folder_comes_before_the_short_name_that_it_bears(encoder_copy, monkeypatch):
    monkeypatch.chdir(encoder_copy.parent)
    monkeypatch.delattr(hub, "_cached")
    assert hub.locate("tiny") == Path("tiny")
    contents = hub.fingerprint("tiny")
    encoder_copy.rename("bert-tiny")
    assert hub.locate("bert-tiny") == Path("bert-tiny")
    assert hub.fingerprint("bert-tiny") == contents
    Path("minilm").mkdir()  # a study, say
    assert hub.fingerprint("minilm") == "minilm"


@pytest.mark.parametrize(("asked", "piece"), [(None, "▁ALL"), (True, "▁all")])
def test_a_tokenizer_s_own_casing_outranks_a_stale_option(tmp_path, write_bert, asked, piece):
    """As paraphrase-multilingual-MiniLM-L12-v2 is published."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁all", "▁ALL"]
    write_bert(tmp_path, vocabulary=pieces)
    (tmp_path / "vocab.txt").unlink()
    tokenizer = Tokenizer(models.Unigram([(each, -1.0) for each in pieces], 3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    options = dict(zip(["cls_token", "pad_token", "sep_token", "unk_token"], pieces, strict=False))
    options |= {"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(options), encoding="utf-8")
    loaded = Pieces.of(str(tmp_path), lowercase=asked)
    assert (loaded.split("ALL"), loaded.lowercase) == ([piece], bool(asked))


def test_a_sentencepiece_encoder_is_pretrained_and_trained(tmp_path, reports, tiny_study):
    (folder := tmp_path / "albert").mkdir()
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(reports()["text"]),
            model_writer=file,
            vocab_size=45,
            control_symbols=["[CLS]", "[SEP]", "[MASK]", "<pad>"],
            minloglevel=2,
        )
    config = transformers.AlbertConfig(vocab_size=45, embedding_size=8, **SIZES)
    transformers.AlbertForMaskedLM(config).save_pretrained(folder)
    own = sentencepiece.SentencePieceProcessor(model_proto=(folder / "spiece.model").read_bytes())
    assert Pieces.of(str(folder)).ids(["left lung ulcer"])[0].tolist() == own.encode("left lung ulcer")

    run = tiny_study.train("bert-first", encoder=folder, pretrain_epochs=0.2)
    [pretrained] = (tiny_study.path / "encoders").glob("pretrained-*")
    shutil.rmtree(folder)
    assert Pieces.of(str(pretrained)).split("left lung") == own.encode("left lung", out_type=str)
    assert len(nb.load_model(run.path).predict(["left lung"])) == 1


def test_a_saved_return_dict_is_passed_over(encoder_copy, edit_json, tiny_study):
    edit_json(encoder_copy / "config.json", lambda config: config.update(return_dict=False))
    run = tiny_study.train("bert-first", encoder=encoder_copy, pretrain_epochs=0.2)
    assert len(nb.load_model(run.path).predict(["left lung"])) == 1


def test_a_tokenizer_written_in_python_is_named(encoder_copy, tiny_study):
    options = {"tokenizer_class": "BertJapaneseTokenizer"}
    (encoder_copy / "tokenizer_config.json").write_text(json.dumps(options), encoding="utf-8")
    assert "written in Python (BertJapaneseTokenizer)" in refusal(tiny_study, encoder_copy)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_git_lfs_pointer_gets_safe_advice(encoder_copy, tiny_study, name):
    (encoder_copy / "model.safetensors").unlink()
    (encoder_copy / name).write_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "git lfs pull" in (message := refusal(tiny_study, encoder_copy)) and "weights_only" not in message
