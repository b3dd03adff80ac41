import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbhelpers as nb
from nbhelpers.data.cleaning import clean_with_spans
from nbhelpers.model.tokens import by_word
from nbhelpers.model.words import is_letters, signed_words, word_spans, words

RTF = r"{\rtf1\ansi{\fonttbl{\f0 Left Sans;}}\f0 Left lung\par caf\'e9 \b 2 cm\b0}"


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        (r"left lung\r\nmargin\tclear", "left lung margin clear"),
        (r"left lung\\nmargin", "left lung margin"),
        (r"PART A:\nleft PART C:\nRight", "PART A: left PART C: Right"),
        (r"\H\left\N\ lung\.sp\H\T\E\.in+4\stain\.sp 2\x\X0D0A\y", "left lung H&E stain x y"),
        (r"see C:\notes, D:\temp\new or \\server\reports\new", None),
        (r"left\right and\or", None),
        ("<style>td {font-family: Arial}</style><p>Left lung</p>", "Left lung"),
        ('<SCRIPT type="x">if (a<b) {}\n</script><td nowrap>Left</td> <1 mm', "Left <1 mm"),
        ("&lt;style&gt;td {}&lt;/style&gt;Left", "Left"),
        (r"{\rtf1\ansi Left lung\par}", "Left lung"),
        (
            f"First\n\n{RTF}\n\nThird\n\n{RTF}\n\n{RTF[:-8]}",
            "First Left lung café 2 cm Third Left lung café 2 cm Left lung café",
        ),
        (r"{\rtf1 a\u-10179?\u-8704?}", "a😀"),
    ],
)
def test_what_is_not_the_report_goes(raw, cleaned):
    assert nb.clean_text(raw, mode="light", text_rules=2) == (cleaned or raw)


def test_the_first_rules_stay_as_they_were():
    assert nb.clean_text(r"left lung\r\nmargin <style>td</style>", text_rules=1) == "left lung r nmargin td"
    assert not list(signed_words("ER+ PR-", 1))


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        (r"HER2\neu positive", None),
        (r"tumour\node ratio, left\right", None),
        ("tumour\\node\nmargin\\tumour", "tumour\\node margin\\tumour"),
        (
            r"Ductal carcinoma.\nHER2\neu: positive\nneutrophils",
            r"Ductal carcinoma. HER2\neu: positive neutrophils",
        ),
        (r"left lung\nmargin clear\ngrade 2", "left lung margin clear grade 2"),
        (r"left lung\r\nmargin\tclear", "left lung margin clear"),
        (r"left lung\\nmargin H\T\E", "left lung margin H&E"),
    ],
)
def test_a_backslash_is_an_escape_only_where_the_text_uses_them_so(raw, cleaned):
    assert nb.clean_text(raw, mode="light") == clean_with_spans(raw, mode="light")[0] == (cleaned or raw)
    assert nb.clean_text(r"HER2\neu", mode="light", text_rules=2) == "HER2 eu"


def test_words_of_rtf_are_found_in_it():
    _, spans = clean_with_spans(RTF, mode="light", text_rules=2)
    assert [RTF[start:end] for start, end in spans] == ["Left", "lung", "caf", "2", "cm"]
    assert spans[0][0] == RTF.index("Left lung")


PIECES = [
    *"{}\\ nab1\n",
    "{\\rtf1 ",
    "\\par",
    "\\uc",
    "\\u99999999",
    "\\'e9",
    "C:",
    "<style>",
    "</style>",
    "\\H\\",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["gao", "light"]))
def test_any_markup_gives_words_with_spans_in_order(raw, mode):
    cleaned, spans = clean_with_spans(raw, mode=mode, text_rules=2)
    assert cleaned == nb.clean_text(raw, mode=mode, text_rules=2)
    assert len(spans) == len(cleaned.split())
    assert spans == sorted(spans)
    assert all(0 <= start < end <= len(raw) for start, end in spans)


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("ER+ PR-", ["er+", "pr-"]),
        ("ER (−), CD20 -, HER2: 3+, ER-/PR+", ["er-", "cd20-", "3+", "er-", "pr+"]),
        ("margin <1 mm, Ki67 >= 20%", ["<1", ">=20"]),
        ("well-formed 3-4 cm, lung - left, a--b", []),
    ],
)
def test_signs_add_terms(text, added):
    assert [term for term, _, _ in signed_words(text, 2)] == added


def test_term_models_learn_signs_and_the_cache_keeps_the_rules_apart(tmp_path):
    status = ["positive", "negative"] * 100
    texts = [
        rf"Ductal\ncarcinoma,\n{'ER+ PR+' if each == 'positive' else 'ER- PR-'} block {number}"
        for number, each in enumerate(status)
    ]
    corpus = nb.load_corpus(pd.DataFrame({"Report": texts, "ER": status}), text="Report", labels="ER")
    study = nb.Study.create(tmp_path / "study", corpus, preset="smoke")
    old = study.train("keywords", text_rules=1)
    assert old.predictions()["ER"].nunique() == 1
    for name in "keywords", "tfidf", "fragments", "trees":
        model = nb.load_model(study.train(name).path / "model")
        assert list(model.predict(["ER+ PR+", "ER- PR-"])["ER"]) == status[:2]
    table = model.explain("Ductal carcinoma, ER- PR-", task="ER", label="negative").table
    assert table["word"][table["weight"].idxmax()] in ("ER", "PR", "-")
    for run, word in (old, "ncarcinoma"), (study.train("keywords"), "carcinoma"):
        assert word in study.data.cleaned(run.request.settings)[0].replace("\\", " ").replace(",", "").split()


@pytest.mark.parametrize("word", ["दिल", "बायोप्सी", "புற்றுநோய்", "มะเร็ง", "سَرَطان", "סַרְטָן", "ọ̀gbẹ́"])
def test_a_word_includes_its_combining_marks(word):
    text = f"{word}, 2"
    assert words(text, "light", 4) == [word, ",", "2"]
    assert word_spans(text, "light", 4)[0] == (0, len(word))
    assert list(signed_words(f"{word}+", 4)) == [(f"{word}+", 0, len(word) + 1)]
    assert by_word(text, [])[0].piece == word
    assert is_letters(word, 4) and not is_letters(word, 3)
    assert len(words(word, "light", 3)) > 1  # as stored models were trained


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text(st.characters(exclude_categories=["M", "Cs"]) | st.sampled_from("aR1 +-<.²½_")))
def test_a_text_without_marks_has_the_words_that_it_had(text):
    assert words(text, "light", 4) == words(text, "light", 3)
    assert list(signed_words(text, 4)) == list(signed_words(text, 3))


def test_keywords_tell_apart_words_that_differ_in_a_vowel_sign(tmp_path):
    labels = ["दिल", "दाल"] * 100
    texts = [f"किनारा काला {label} {number}" for number, label in enumerate(labels)]
    corpus = nb.load_corpus(pd.DataFrame({"Report": texts, "word": labels}), text="Report", labels="word")
    study = nb.Study.create(tmp_path / "study", corpus, preset="smoke")
    assert (
        nb.load_model(study.train("keywords", text_rules=3).path).predict(labels[:2])["word"].nunique() == 1
    )
    assert list(nb.load_model(study.train("keywords").path).predict(labels[:2])["word"]) == labels[:2]
