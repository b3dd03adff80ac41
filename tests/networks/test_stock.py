"""Longformer and BigBird, tiny, against transformers' own classifiers."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nbhelpers as nb
from nbhelpers.networks import stock
from nbhelpers.networks.encoder import blank_encoder, load_encoder, load_masked_model

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 1}
IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
# BigBird is sparse above 28 tokens here, as it is above 704 with the published sizes.
OWN = {"longformer": {"attention_window": [4, 8]}, "big_bird": {"block_size": 4, "num_random_blocks": 1}}


@pytest.fixture(scope="module")
def written(tmp_path_factory, tiny_encoder):
    root, pieces = (
        tmp_path_factory.mktemp("long"),
        (Path(tiny_encoder) / "vocab.txt").read_text(encoding="utf-8").split(),
    )
    rest = {"vocab_size": len(pieces), "max_position_embeddings": 128, "initializer_range": 0.4}
    for kind, own in OWN.items():
        transformers.BertTokenizer(vocab={p: n for n, p in enumerate(pieces)}).save_pretrained(root / kind)
        config = transformers.AutoConfig.for_model(kind, **SIZES, **IDS, **own, **rest)
        torch.manual_seed(0)
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(root / kind)
    return root


@pytest.fixture(params=OWN)
def folder(request, written):
    return str(written / request.param)


def documents(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, 90, length) for length in lengths]


def test_logits_equal_the_librarys_classifier_in_any_batch_and_order(folder, build_network):
    network, reader, *_ = build_network("bert-long", encoder=folder)
    texts, wanted = documents(99, 61, 61, 40, 27, 26, 3), []
    for ids in texts:  # a new one for each, since BigBird's changes for good on a short text
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        wanted.append(theirs(torch.tensor([[2, *ids, 3]])).logits[0])
    for rows in ([0, 1, 2, 3, 4, 5, 6], [6], [0], [1, 3]):
        firsts = network.body.encode(reader.collate([texts[row] for row in rows]))
        found = theirs.classifier(firsts[:, None])
        torch.testing.assert_close(found, torch.stack(wanted)[rows], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("length", [20, 61])
@torch.no_grad()
def test_the_attention_that_is_explained_is_the_one_that_mixes_the_values(folder, length):
    encoder, seen = load_encoder(folder), {}
    ids, layer = torch.tensor([2, *documents(length)[0], 3]), encoder.encoder.layer[0].attention
    layer.output.register_forward_pre_hook(lambda _, given: seen.update(mixed=given[0][0], x=given[1][0]))
    square = stock.attention(encoder, ids)[0]
    x, mixed = seen["x"][: len(ids)], seen["mixed"][: len(ids)]
    wanted = square @ layer.self.value(x)
    if encoder.config.model_type == "longformer":
        wanted[0] = square[0] @ layer.self.value_global(x)
    torch.testing.assert_close(wanted, mixed, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", [*OWN, "modernbert", "roberta", "distilbert"])
def test_every_kind_of_encoder_takes_a_step_in_half_precision(kind, half):
    sizes = {"hidden_dim": 24} if kind == "distilbert" else IDS
    config = transformers.AutoConfig.for_model(kind, **SIZES, **sizes, **OWN.get(kind, {}), vocab_size=100)
    torch.manual_seed(0)
    encoder, ids = transformers.AutoModel.from_config(config).eval(), torch.arange(5, 90)
    with torch.autocast("cpu", half):
        states = stock.stock_forward(encoder, ids, [65, 20], first_only=False).float()
    states[:, 0].sum().backward()
    exact = stock.stock_forward(encoder, ids, [65, 20], first_only=False)
    torch.testing.assert_close(states, exact, atol=0.05, rtol=0.05)
    assert encoder.get_input_embeddings().weight.grad.isfinite().all()


@pytest.mark.parametrize(("model", "bfloat16"), [("bert-long", True), ("bert-target-attention", False)])
def test_it_trains_reads_distant_text_and_explains(folder, tiny_study, model, bfloat16, monkeypatch):
    # Without the instructions torch emulates bfloat16, so every processor tests both precisions.
    monkeypatch.setattr("nbhelpers.networks.precision.HAS_BFLOAT16", bfloat16)
    run = tiny_study.train(model, encoder=folder, window=0, activation_checkpointing=True, pretrain_epochs=1)
    loaded, texts = nb.load_model(run.path), ["the " * 80 + ending for ending in ("lung", "colon")]
    one, other = loaded.predict_proba(texts)["site"].to_numpy()
    assert np.abs(one - other).max() > 1e-6
    for method in loaded.methods:
        assert loaded.explain("lung", task="site", method=method).table.weight.tolist() == [1]
        found = loaded.explain(texts[0], task="site", method=method)
        np.testing.assert_allclose(found.probabilities, one, atol=1e-5)
        assert found.table.weight.sum() == pytest.approx(1) and 0 < found.table.weight.iloc[-1] != 1 / 81


def test_a_new_masked_language_head_starts_without_a_bias(folder):
    torch.use_deterministic_algorithms(True)  # which fills memory that nothing has written with NaN
    try:
        assert not load_masked_model(folder, 0, 0).get_output_embeddings().bias.any()
    finally:
        torch.use_deterministic_algorithms(False)


def test_checkpointing_keeps_the_gradient_of_long_and_short_windows_together(folder, build_network):
    gradients = []
    for checkpointing in (False, True):
        network, reader, *_ = build_network("bert-long", encoder=folder)
        if checkpointing:
            network.encoder.activation_checkpointing_enable()
        torch.cat(network.train()(reader.collate(documents(61, 5))), 1).sum().backward()
        gradients.append({name: p.grad for name, p in network.named_parameters()})
    assert all(each is not None for each in gradients[0].values())  # or several processes would stall
    torch.testing.assert_close(*gradients)


def test_longformer_trains_on_two_processes(written, tiny_study):
    run = tiny_study.train(
        "bert-long", encoder=written / "longformer", processes=2, batch_size=8, device="cpu"
    )
    assert np.isfinite(run.history["loss"]).all()


@torch.no_grad()
def test_a_longformer_stored_without_global_attention_keeps_its_answers(written):
    config, ids = load_encoder(str(written / "longformer")).config.to_dict(), torch.arange(5, 45)
    del config["first_is_global"]
    earlier = blank_encoder(config).eval()
    found = stock.stock_forward(earlier, ids, [40], first_only=False)
    torch.testing.assert_close(found, earlier(ids[None]).last_hidden_state[0])
    torch.testing.assert_close(stock.attention(earlier, ids)[0].sum(1), torch.ones(40))
