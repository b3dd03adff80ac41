"""Tables that were once read wrongly without a word."""

import pandas as pd
import pytest

import nbhelpers as nb


def load(folder, content, name="a.txt", **options):
    (folder / name).write_text(content, encoding="utf-8")
    return nb.load_corpus(folder / name, **{"text": "text", "labels": "site", **options})


def of(**columns):
    options = columns.pop("options", {})
    frame = pd.DataFrame({"text": "left lung", "site": "C34", **columns})
    return nb.load_corpus(frame, **{"text": "text", "labels": "site", **options})


def where(corpus, words):
    return {(corpus.notes[note], places) for note, places in corpus.where.items() if words in note}


@pytest.mark.parametrize("mark", "\t|;,")
def test_a_quote_that_is_only_text_swallows_no_row(tmp_path, mark):
    rows = 'id,text,site\n1,ok,a\n2,"Left lung,b\n3,colon,c\n4,skin,d\n5,mass of 2",e\n'
    with pytest.raises(nb.InputError, match=r"row 3: a cell starts with \".*next 3 line"):
        load(tmp_path, rows.replace(",", mark))


def test_a_huge_cell_is_blamed_on_its_length(tmp_path):
    with pytest.raises(nb.InputError, match=r"row 3: a cell is far over the limit of 1,000,000") as error:
        load(tmp_path, f"text,site\nok,a\n{'x' * 17_000_000},b\n")
    assert "quot" not in str(error.value)


@pytest.mark.parametrize("word", ["NULL", "null", "\\N", "NA", "(null)", "NaN"])
def test_a_word_for_missing_is_a_blank_except_as_a_label(word):
    for role in "case", "patient", "id":
        with pytest.raises(nb.InputError, match="row 2, column 'key': the cell is empty"):
            of(key=["1", word, word], options={role: "key"})
    corpus = of(
        text=["a", word, "b", word], site=["x", "x", word, "x"], lab=word, options={"facility": "lab"}
    )
    assert corpus.documents[["text", "site"]].to_numpy().tolist() == [["a", "x"], ["b", word]]
    assert list(corpus.facilities) == ["", ""]
    assert where(corpus, "empty text") == {(2, "row 2, row 4")}
    assert where(corpus, "kept as labels") == {(1, "row 3")}


@pytest.mark.parametrize(
    "printed",
    [
        " text | site \n------+------\n lung | C34\n skin | C44\n(2 rows)\n\nTime: 0.412 ms\n",
        "text,site\n----,----\nlung,C34\nskin,C44\n\n(2 rows affected)\n"
        "\nCompletion time: 2024-01-31T10:30:00\n",
        "+---+---+\n| text | site |\n+---+---+\n| lung | C34 |\n| skin | C44 |\n+---+---+\n"
        "2 rows in set (0.00 sec)",
        "SQL> select 1;\ntext\tsite\n----\t----\nlung\tC34\nskin\tC44\n\n2 rows selected.\t\n"
        "SQL> spool off\n",
        "| text | site |\n|:---|---:|\n| lung | C34 |\n| skin | C44 |\n",
    ],
)
def test_what_a_query_tool_prints_is_no_report(tmp_path, printed):
    assert load(tmp_path, printed).documents.to_numpy().tolist() == [
        ["1", "1", "lung", "C34"],
        ["2", "2", "skin", "C44"],
    ]


@pytest.mark.parametrize(
    "cells",
    [["[0, 1, 0]", "[1, 1, 0]"], ["[0 1]", "[1 0]"], ["[True, False]"], [[0.0, 1.0], [1.0, 1.0]], ["0;0;1"]],
)
def test_lists_of_flags_are_refused(cells):
    with pytest.raises(nb.InputError, match=r"lists of 0 and 1.*labels that apply"):
        of(icd=cells, options={"multilabels": "icd"})


def test_classes_named_0_and_1_are_still_labels():
    assert list(of(icd=["[0]", "[0, 1]"], options={"multilabels": "icd"}).documents["icd"]) == [
        ["0"],
        ["0", "1"],
    ]


def test_codes_joined_by_spaces_are_noted_and_words_are_not():
    cells = ["ductal carcinoma", "I10 E11.9", "grade 2", "401.9 250.00 V58.61"]
    corpus = of(icd=cells, options={"multilabels": "icd"})
    assert list(corpus.documents["icd"]) == [[cell] for cell in cells]
    assert where(corpus, "joined by spaces") == {(2, "row 2, row 4")}


def test_text_without_spaces_is_noted_with_a_model_that_reads_it(tmp_path):
    sides = ["左肺", "右肺"] * 100
    texts = [
        f"送检标本{chr(0x4E00 + n)}为{side}上叶切除组织镜下见腺癌{chr(0x5E00 + n)}"
        for n, side in enumerate(sides)
    ]
    corpus = of(text=texts, site=sides)
    assert [count for count, _ in where(corpus, "model fragments")] == [200]
    assert not of(text=["Lésion du côlon, 4 µm"]).notes
    run = nb.Study.create(tmp_path, corpus, preset="smoke").train("fragments")
    model = nb.load_model(run.path / "model")
    assert list(model.predict([text[5:] for text in texts[:2]])["site"]) == sides[:2]


def test_uncoded_rows_that_a_blank_would_label_are_noted():
    columns = {"site": ["C22", None, "C34"], "side": [None, None, "left"]}
    corpus = of(**columns, options={"labels": ["site", "side"], "blank_as_label": "side"})
    assert where(corpus, "no label at all") == {(1, "row 2")}
    assert not of(**columns, options={"labels": ["site", "side"]}).notes


@pytest.mark.parametrize(("name", "repeats"), [("Number", 1), ("MRN", 3), ("patient_name", 2)])
def test_identifiers_are_no_labels(name, repeats):
    values = [f"CANARY{n}" for n in range(30)]
    with pytest.raises(nb.InputError, match="looks like an identifier") as error:
        of(**{name: values * repeats}, options={"labels": name})
    assert "CANARY" not in str(error.value)
    assert of(site=values * 2).documents["site"].nunique() == 30


def test_an_id_written_for_excel_is_the_same_patient(tmp_path):
    corpus = load(tmp_path, 'mrn,text,site\n0040,a,x\n="0040",HER2\\neu,x\n\'0040,c,x\n', patient="mrn")
    assert list(corpus.documents["patient"]) == ["0040"] * 3
    assert corpus.documents["text"][1] == r"HER2\neu"


@pytest.mark.parametrize("row", ["Total,,30,30", "Summe,,30,30", ",,30,30", "TOTAL (n=30),,,"])
def test_a_row_of_totals_is_no_report(tmp_path, row):
    corpus = load(tmp_path, f"no,mrn,text,site\nS1,7,Total colectomy,C18\n{row}\n", id="no", patient="mrn")
    assert list(corpus.documents["site"]) == ["C18"]
