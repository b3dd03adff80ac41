import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.data.cleaning import clean_text, clean_with_spans
from nbhelpers.errors import InputError

MODES = ("gao", "light")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BP 120.5, ref [**Name 12**]", "bp floattoken , ref deidentified"),
        ("99 100 101 0100 007 00101 10000", "99 100 largeinttoken 0100 007 largeinttoken largeinttoken"),
        ("2.5cm (.5 mm) in 3. 4 left.2", "floattoken cm ( floattoken mm ) in 3 . 4 left . 2"),
        ("1.5x2.0 120x150 250mg", "floattoken x floattoken largeinttoken x largeinttoken largeinttoken mg"),
        ("CD117 SOX100 Ki-67", "cd117 sox100 ki 67"),
        ("a.b?c!d,e:f;g(h)i%j/k+l=m", "a . b ? c ! d , e : f ; g ( h ) i % j / k + l = m"),
        ("a-b_c*d#e'f{g}", "a b c d e f g"),
        ("wait... what?!! 3+++", "wait . what ? ! 3 +"),
        ("5µg 5μg 5 ㎍ 5ΜG", "5ug 5ug 5 ug 5ug"),
        ("β-catenin, κ λ", "beta catenin , kappa lambda"),
        ("10⁹/L 10¹² 10⁻³ 4 cm² CO₂", "10 9 / l 10 12 10 3 4 cm2 co2"),
        ("1½ cm, 3×4", "1 1 / 2 cm , 3 x 4"),
        ("tamaño lesio\u0301n ﬁbrosis", "tamano lesion fibrosis"),
        ("one\uf0b7two\xa0three", "one two three"),
        ("margin <1 mm, tumour >2 cm", "margin 1 mm , tumour 2 cm"),
    ],
)
def test_gao(text, expected):
    assert clean_text(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a\r\n\tb\x0c\u2028c\xa0d\x00e ", "a b c d e"),
        (r"a\x0d\x0ab\X0D\\X0A\c\.br\d_x000D__x000A_e", "a b c d e"),
        (r"5\xc2\xb5m 5\xb5m 5\u00b5m", "5µm 5µm 5µm"),
        ("H&amp;E &lt;1 &amp;gt;2&#13;x", "H&E <1 >2 x"),
        ("tamaÃ±o Ãºlcera estÃ¡ itâ€™s 5Â°C", "tamaño úlcera está it’s 5°C"),
        ("3\ufffd4 5\ud8006", "3 4 5 6"),
        ("\ufeffcarci\xadno\u200bma lesio\u0301n", "carcinoma lesión"),
        ('<?xml version="1.0"?><a b="c>d" e=f>one</a><br/>two<!-- <b>x</b> -->', "one two"),
        ("<text><![CDATA[size <2 cm]]></text>", "size <2 cm"),
        ("a<PATIENT_DISPLAY_ID>PAT-1</PATIENT_DISPLAY_ID>b<registryId>7</registryId>c", "a b c"),
        ("a<mrn type='x'>\n<value>7</value>\n</mrn>b<recordnumber>7</recordnumber>c", "a b c"),
        ('<Item naaccrId="patientIdNumber">7</Item><Item naaccrId="primarySite">C50</Item>', "C50"),
        ("<thyroid>benign</thyroid><FLUID>clear</FLUID><Lymphoid>no</Lymphoid>", "benign clear no"),
        ("<id/>kept<id>7</id> <id>also kept<id>8</id>", "kept also kept"),
        (
            "Dr.[**Last Name (un) 4**][**2101-1-2**] saw ___ today",
            "Dr. deidentified deidentified saw deidentified today",
        ),
    ],
)
def test_light_repairs(text, expected):
    assert clean_text(text, mode="light") == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "margin <1 mm, tumour >2 cm",
        "stage <pT2 but >pT1, ER<PR and HER2>1",
        "Signed: ____________ on __ or ____",
        "¿Lesión de 2,5 cm? SÍ, AQUÍ: «riñón», 3.º, pT2a... 1200 µg β 10⁹ 1½",
        r"H&E; left\right",
    ],
)
def test_light_leaves_alone(text):
    assert clean_text(text, mode="light") == text


def test_spans_point_at_each_words_source():
    text = "<b>İ</b> TamaÃ±o:\\x0d2.5cm... [**Name 1**]\r\n\u200b 5µg,1200"
    cleaned, spans = clean_with_spans(text)
    sources = [(word, text[start:end]) for word, (start, end) in zip(cleaned.split(), spans, strict=True)]
    assert sources == [
        ("i", "İ"),
        ("tamano", "TamaÃ±o"),
        (":", ":"),
        ("floattoken", "2.5"),
        ("cm", "cm"),
        (".", "..."),
        ("deidentified", "[**Name 1**]"),
        ("5ug", "5µg"),
        (",", ","),
        ("largeinttoken", "1200"),
    ]


PIECES = [
    *"<>/&;_\\.,( \n\x00\x85\xa0\u0301\ud800\u200bİßµ½²ñxA",
    *["<b>", "<id>", "</id>", "<!--", "-->", "[**", "**]", "___", "&amp;", "&#0;", r"\x0d", "_x000D_"],
    *["Ã±", "â€™", "word", "7", "250", "1.5"],
]
messy = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=30).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(messy, st.sampled_from(MODES))
def test_spans_agree_with_the_text_and_are_in_order(text, mode):
    cleaned, spans = clean_with_spans(text, mode=mode)
    assert cleaned == clean_text(text, mode=mode) == " ".join(cleaned.split())
    assert len(spans) == len(cleaned.split())
    assert all(0 <= start < end <= len(text) for start, end in spans)
    assert spans == sorted(spans)
    assert not re.search(r"[\x00-\x1f\ud800-\udfff\ufffd]", cleaned)
    if mode == "gao":
        assert all(re.fullmatch(r"[a-z0-9]+|[.?!,:;()%/+=]", word) for word in cleaned.split())


@settings(derandomize=True, deadline=None)
@given(messy, st.sampled_from(MODES))
def test_what_comes_before_a_word_does_not_shift_its_span(text, mode):
    _, spans = clean_with_spans(f"{text} Needle", mode=mode)
    assert spans[-1] == (len(text) + 1, len(text) + 7)


def test_a_huge_integer_is_one_token():
    assert clean_with_spans("9" * 5000) == ("largeinttoken", [(0, 5000)])


# A pattern that went quadratic on one of these would take minutes.
@pytest.mark.parametrize("unit", ["1", "_", "<", "<a ", "<id>", "<!--", "<?a ", "[**", "&", "\u0301\u0316"])
def test_a_long_run_of_unclosed_marks_loses_no_text(unit):
    cleaned = clean_text(f"first {unit * (100_000 // len(unit))} last")
    assert cleaned.startswith("first ")
    assert cleaned.endswith(" last")


@pytest.mark.parametrize("clean", [clean_text, clean_with_spans])
def test_bad_input(clean):
    for text in (None, float("nan"), b"secret", ["secret"]):
        with pytest.raises(InputError, match="must be a str") as error:
            clean(text)
        assert "secret" not in str(error.value)
    with pytest.raises(InputError, match="Did you mean 'light'"):
        clean("text", mode="lihgt")
