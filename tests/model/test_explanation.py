"""`Model.explain` on untrained models, which are built in a moment and have no weights alike."""

import html
import re
import string
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st
from scipy import sparse
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

import nbhelpers as nb
from nbhelpers.data.copies import word_hash
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.task import Task
from nbhelpers.model.view import View
from nbhelpers.networks import attribution, stock
from nbhelpers.networks.encoder import blank_encoder
from nbhelpers.networks.model import NeuralModel
from nbhelpers.networks.network import Network, make_reader
from nbhelpers.study import catalogue
from nbhelpers.study.catalogue import CATALOGUE
from nbhelpers.terms.features import Features
from nbhelpers.terms.linear import LinearModel

pytestmark = pytest.mark.usefixtures("on_cpu")

WORDS = ["left", "breast", "lung", "high", "grade", "mass", "cm", "no", "margin", "floattoken", ",", "."]
TASKS = [Task("site", False, ["a", "b", "c"]), Task("codes", True, ["x", "y"])]
REPORT = "Left BREAST:\r\n  mass, 2.5 cm <b>high</b>-grade [**Name 12**] ½ zyx. No margin & lung…"
PLAIN = " ".join(np.random.default_rng(0).choice(WORDS[:9], 20))  # a piece a word
SMALL = {
    "window": 8,
    "max_windows": 0,
    "label_width": 8,
    "filters": 4,
    "attention_size": 8,
    "attention_heads": 2,
}
ENCODERS = {
    "bert": {},
    "roberta": {},
    "distilbert": {"hidden_dim": 16},
    "modernbert": {
        "local_attention": 4,
        "bos_token_id": 2,
        "eos_token_id": 3,
        "cls_token_id": 2,
        "sep_token_id": 3,
    },
}


def pieces(kind):
    if kind in ("roberta", "modernbert"):  # these make pieces of spaces too
        names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġm"]
        tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, [("Ġ", "m")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        letters = [prefix + letter for letter in string.ascii_lowercase for prefix in ("", "##")]
        names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *letters]
        tokenizer = Tokenizer(models.WordPiece({name: i for i, name in enumerate(names)}, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return Pieces(tokenizer, 2, 3, 1, 126, True)


def encoder(kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    rest = {"vocab_size": 300, "pad_token_id": 0, "max_position_embeddings": 130, "initializer_range": 0.4}
    return blank_encoder({"model_type": kind, **sizes, **rest, **ENCODERS[kind]})


@cache
def build(name, kind="bert", **changes):
    torch.manual_seed(0)
    settings = catalogue.resolve(name, {"all": SMALL}, changes)
    view = View(settings, pieces(kind) if settings.uses_encoder else None, frozenset(map(word_hash, WORDS)))
    if CATALOGUE[name].family == "linear":
        features = Features(settings.cleaning, ["breast", "lung", "high grade", "mass"], None)
        site = np.array([[3, 0, 6, 1], [0, 3, 0, 1], [0, 0, 0, 1]], np.float32)
        weights = {"site": sparse.csr_array(site), "codes": sparse.csr_array(site[:2])}
        classifier = LinearModel(features, weights, {"site": np.zeros(3), "codes": np.zeros(2)})
    else:
        reads_pieces = getattr(settings, "word_vectors", "encoder") == "encoder"
        vectors = F.pad(torch.randn(len(WORDS) + 1, 6), (0, 0, 1, 0))
        networks = [
            Network(name, settings, tasks, encoder(kind) if reads_pieces else vectors.clone())
            for tasks in ([TASKS] if settings.joint else zip(TASKS))
        ]
        classifier = NeuralModel(
            settings, make_reader(name, settings, view.pieces if reads_pieces else WORDS), networks
        )
    return nb.Model(
        name, name, "", view, classifier, {task.name: task for task in TASKS}, {}, None, None, [], True
    )


def parts(model):
    network = model.classifier.networks[0].eval()
    return network.body, network.heads[0], model.classifier.reader


def stock_pass(model, ids):
    """Each layer's attention with the heads averaged, straight from transformers."""
    bert = parts(model)[0].encoder
    bert.set_attn_implementation("eager")
    with torch.no_grad():
        layers = bert(torch.tensor([[2, *ids, 3]]), output_attentions=True).attentions
    bert.set_attn_implementation("sdpa")
    return [layer[0].mean(0).numpy() for layer in layers]


def weights(explanation):
    return explanation.table.set_index("word")["weight"]


def shown(page):
    body = page.partition('class="heatmap-text"')[2].partition(">")[2]
    return html.unescape(re.sub("</?(span|div)[^>]*>", "", body))


VARIANTS = [
    *(
        (name, {}) for name in CATALOGUE if name not in ("fragments", "trees", "autocoder", "ensemble")
    ),  # in their own files
    *((name, {"kind": kind}) for kind in list(ENCODERS)[1:] for name in ("bert-mean-pool", "plm-icd")),
    *((name, {"word_vectors": "encoder"}) for name in ("cnn", "cnn-ml", "hisan", "hisan-ml")),
    *(
        (name, change)
        for name in ("bert-target-attention", "hisan", "tfidf")
        for change in (
            {"joint": False},
            {"cleaning": "light"},
            {"first_pieces": 3},
            {"drop_rare_words": True},
        )
    ),
    ("bert-multilabel-attention", {"overlap": 3}),
    ("bert-max-pool", {"kind": "roberta", "drop_rare_words": True, "cleaning": "light"}),
]


@pytest.mark.parametrize(("name", "changes"), VARIANTS, ids=str)
def test_every_model_weighs_the_original_words_and_predicts_as_before(name, changes):
    model = build(name, **changes)
    before = model.predict_proba(REPORT)
    for method in model.methods:
        for task in model.tasks:
            found = model.explain(REPORT, task=task, method=method)
            table = found.table
            assert list(table) == ["word", "start", "end", "weight", "read"]
            assert [REPORT[a:b] for a, b in zip(table.start, table.end, strict=True)] == list(table.word)
            assert "".join(table.word) == "".join(REPORT.split())
            assert table.weight.sum() == pytest.approx(1) == found.pieces.weight.sum()
            assert table.weight.min() >= 0 and not table.weight[~table.read].any()
            np.testing.assert_allclose(found.probabilities, before[task].iloc[0], atol=1e-5)
            assert found.probabilities[found.label] == found.probabilities.max()
        assert model.explain("", task="site", method=method).table.empty
        assert list(model.explain("mass", task="site", method=method).table.weight) == [1]
    assert all(table.equals(before[task]) for task, table in model.predict_proba(REPORT).items())
    assert all(p.grad is None for n in getattr(model.classifier, "networks", []) for p in n.parameters())


class NoFloat64(TorchFunctionMode):
    """Apple's GPUs have no float64. Every tensor counts as being on one, until `.cpu()` has given it."""

    def __init__(self):
        super().__init__()
        self.fetched = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.cpu:
            self.fetched.append(result := result.clone())
        elif isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            assert any(args[0] is each for each in self.fetched), f"{function.__name__} made float64"
        return result


@pytest.mark.parametrize("name", [name for name in CATALOGUE if CATALOGUE[name].head])
def test_an_explanation_makes_no_float64_on_the_device(name):
    model = build(name)
    with NoFloat64() as watch:
        for method in model.methods:
            model.explain(PLAIN, task="site", method=method)
        with pytest.raises(AssertionError, match="double made float64"):
            torch.ones(1).double().cpu()
    assert watch.fetched


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
@pytest.mark.parametrize("layer", [None, 1, 2])
def test_the_three_views_equal_the_explicit_matrices(kind, layer):
    model = build("bert-first", kind)
    layers = stock_pass(model, parts(model)[2].tokenize([PLAIN])[0][:8])[:layer]
    product = residual = np.eye(10)
    for each in layers:
        product, residual = each @ product, (each + np.eye(10)) / 2 @ residual
    for method, matrix in {"self-attention": layers[-1], "product": product, "rollout": residual}.items():
        found = model.explain(PLAIN, task="site", method=method, layer=layer)
        assert list(found.pieces.piece[found.pieces.special]) == ["[CLS]", "[SEP]"]
        np.testing.assert_allclose(found.pieces.weight[:10], matrix[0], atol=1e-6)
        np.testing.assert_allclose(found.table.weight[:8], matrix[0, 1:-1] / matrix[0, 1:-1].sum(), atol=1e-6)


def test_mean_pooling_weighs_windows_equally_and_an_overlap_twice():
    model = build("bert-mean-pool", overlap=2)
    ids, expected = parts(model)[2].tokenize([PLAIN])[0], np.zeros(20)
    for start in (0, 6, 12):
        expected[start : start + 8] += stock_pass(model, ids[start : start + 8])[-1][0, 1:-1]
    np.testing.assert_allclose(
        weights(model.explain(PLAIN, task="site")), expected / expected.sum(), atol=1e-6
    )


@pytest.mark.parametrize("label", ["x", "y"])
def test_max_pooling_weighs_the_window_that_won_the_label(label):
    model, words = build("bert-max-pool"), PLAIN.split()
    alone = model.predict_proba([" ".join(words[start : start + 8]) for start in (0, 8, 16)])["codes"][label]
    table = model.explain(PLAIN, task="codes", label=label).table
    assert set(table.index[table.weight > 0] // 8) == {alone.argmax()} and table.read.all()


@pytest.mark.parametrize("name", ["bert-multilabel-attention", "bert-mean-pool"])
def test_gradient_is_attention_times_the_norm_of_input_times_gradient(name):
    model, text = build(name), " ".join(PLAIN.split()[:16])
    body, head, reader = parts(model)
    batch = reader.collate(reader.tokenize([text]))
    vectors = body.encoder.get_input_embeddings()(batch.ids.view(2, 10)).detach().requires_grad_()
    states = body.encoder(inputs_embeds=vectors).last_hidden_state
    logits = head(*body.regroup(states[:, 0] if body.pooler else states.flatten(0, 1), batch))[0]
    (gradient,) = torch.autograd.grad(logits[1] - logits.mean(), vectors)
    norms = (vectors * gradient).norm(dim=-1)[:, 1:-1].flatten().detach().numpy()
    expected = weights(model.explain(text, task="site", label="b")) * norms
    found = weights(model.explain(text, task="site", label="b", method="gradient"))
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-5)


def test_label_attention_is_the_heads_own_for_the_chosen_label():
    model = build("bert-multilabel-attention")
    body, head, reader = parts(model)
    with torch.no_grad():
        shares = head.shares(*body(reader.collate(reader.tokenize([PLAIN]))), 2)[0]
    np.testing.assert_allclose(weights(model.explain(PLAIN, task="site", label="c")), shares, atol=1e-6)
    assert not np.allclose(weights(model.explain(PLAIN, task="site", label="a")), shares, atol=1e-3)


def test_hisan_multiplies_both_levels():
    model = build("hisan")
    body, _, reader = parts(model)
    with torch.no_grad():
        table, index, of_words = body.lines(reader.collate(reader.tokenize([PLAIN])))
        of_lines = body.line_level(table, index)[1][0]
    expected = [of_lines[place // 10] * of_words[place // 10, place % 10] for place in range(20)]
    np.testing.assert_allclose(weights(model.explain(PLAIN, task="site")), expected, atol=1e-6)


@pytest.mark.parametrize(("size", "words"), [(0, [4, 5, 6]), (1, [4, 5, 6, 7]), (2, [3, 4, 5, 6, 7])])
def test_the_cnn_weighs_the_ngram_that_won(size, words):
    model = build.__wrapped__("cnn")
    body, head, _ = parts(model)
    with torch.no_grad():  # one filter, which fires on "lung" at its centre and votes for "a"
        for values in [*body.parameters(), *head.parameters()]:
            values.zero_()
        body.embedding.table.weight[WORDS.index("lung") + 2, 0] = 1
        body.ngrams[size].weight[(size + 2) // 2, 0, 0] = head.weight[0, 4 * size] = 1
    table = model.explain("no " * 5 + "lung" + " no" * 5, task="site").table
    assert table.weight[table.weight > 0].to_dict() == pytest.approx(dict.fromkeys(words, 1 / len(words)))


def test_a_terms_vote_is_shared_by_its_words_and_a_vote_for_all_labels_is_none():
    found = build("keywords").explain("Breast, breast mass: high-grade lung", task="site", label="a")
    expected = {"Breast": 1 / 6, "breast": 1 / 6, "high": 1 / 3, "grade": 1 / 3}
    assert weights(found)[lambda w: w > 0].to_dict() == pytest.approx(expected)


def test_where_no_word_counts_the_weight_is_even_and_the_page_says_so():
    found = build("keywords").explain("no lung", task="site", label="a")
    assert list(weights(found)) == [0.5, 0.5]
    assert "No word counts" in found.to_html() and "background" not in found.to_html()


@pytest.mark.parametrize(
    ("name", "changes", "read"),
    [
        ("bert-first", {}, range(8)),
        ("bert-last", {}, range(12, 20)),
        ("bert-first-last", {}, [0, 1, *range(14, 20)]),
        ("bert-mean-pool", {"max_windows": 2}, range(16)),
        ("cnn", {"max_words": 7}, range(7)),
        ("tfidf", {"first_pieces": 5}, range(5)),
    ],
)
def test_what_a_model_never_read_is_marked(name, changes, read):
    found = build(name, **changes).explain(PLAIN, task="site")
    assert list(found.table.index[found.table.read]) == list(read)
    (grey,) = re.findall(r'opacity:.4">(?!never read)(.*?)<', found.to_html())
    assert grey.split() == list(found.table.word[~found.table.read])


def test_pieces_are_merged_and_rewritten_words_are_found_again():
    found = build("bert-mean-pool").explain("<b>Zyx</b> 2.5 [**Dr**]", task="site")
    assert list(found.pieces.piece[1:5]) == ["z", "##y", "##x", "floattoken"]
    assert list(found.table.word[found.table.weight > 0]) == ["Zyx", "2.5", "Dr"]
    ratio = found.pieces.weight[1:4].sum() / found.pieces.weight[4]
    assert weights(found)["Zyx"] / weights(found)["2.5"] == pytest.approx(ratio)
    assert shown(found.to_html(pieces=True)).startswith("[CLS] z ##y ##x floattoken")
    rare = build("hisan", drop_rare_words=True).explain("left zyx breast", task="site")
    assert list(rare.table.read) == [True, False, True]


FRAGMENTS = [
    *WORDS,
    " ",
    "\n",
    "<script>",
    "</div>",
    "&amp;",
    "İ",
    "e\u0301",
    "½",
    "$",
    '"',
    "\ud800",
    "😀",
    "Ã©",
]


@budget(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join), st.sampled_from(["gao", "light"]))
def test_any_text_stays_text(text, cleaning):
    for model in (build("plm-icd", "roberta", cleaning=cleaning), build("tfidf", cleaning=cleaning)):
        found = model.explain(text, task="site")
        assert found.table.weight.sum() == pytest.approx(float(found.table.read.any()))
        assert shown(found.to_html()) == text.replace("\ud800", "\ufffd")
        for page in (found.to_html(), found.to_html(pieces=True)):
            assert page.isascii() and set(re.findall(r"</?(\w+)", page)) <= {"div", "span", "b"}


def test_the_page_grows_linearly_and_a_threshold_thins_it():
    found = build("hisan").explain(f"{PLAIN} " * 250, task="site")
    assert len(found.to_html()) < 80 * 5000 and found._repr_html_() == found.to_html()
    strong = (found.table.weight >= 0.9 * found.table.weight.max()).sum()
    assert found.to_html(threshold=0.9).count("title=") == strong < found.to_html().count("title=")
    assert "breast" not in repr(found)
    with pytest.raises(nb.InputError, match="from 0 to 1"):
        found.to_html(threshold=5)


def test_the_encoder_is_put_back_after_a_failure(monkeypatch):
    model = build("bert-first")
    monkeypatch.setattr(stock, "call", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.explain(PLAIN, task="site")
    assert parts(model)[0].encoder.config._attn_implementation == "sdpa"
    assert stock_pass(model, [4, 5])[0].shape == (4, 4)
    hooks = [hook for module in parts(model)[0].modules() for hook in module._forward_hooks.values()]
    assert "average" not in [hook.__name__ for hook in hooks]


def test_a_window_too_long_for_its_attention_is_refused(monkeypatch):
    monkeypatch.setattr(attribution, "LONGEST_WINDOW", 19)
    with pytest.raises(nb.InputError, match=r"20 pieces.*at most 19"):
        build("bert-long").explain(PLAIN, task="site")


@pytest.mark.parametrize(
    ("name", "choices", "message"),
    [
        ("cnn", {"task": None}, "site, codes"),
        ("cnn", {"task": "Site"}, "Did you mean 'site'"),
        ("cnn", {"label": "x"}, "Unknown label"),
        ("cnn", {"method": "rollout"}, "Choose from: ngrams"),
        ("cnn", {"layer": 1}, "takes no layer"),
        *(("bert-first", {"layer": layer}, "from 1 to 3") for layer in (0, -1, 4, "2", 1.5, True)),
        ("cnn", {"text": ["a", "b"]}, "one document at a time"),
    ],
)
def test_bad_choices_name_the_remedy(name, choices, message):
    with pytest.raises(nb.InputError, match=message):
        build(name).explain(**{"text": "mass", "task": "site"} | choices)
