import gzip
import tracemalloc
from base64 import b64encode
from collections import Counter
from itertools import permutations

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbhelpers as nb
from nbhelpers.files import messages
from nbhelpers.files.documents import read_documents
from nbhelpers.files.history import NOT_FINAL, UNCLEAR, WITHDRAWN
from nbhelpers.files.messages import CONTINUED, CORRECTED
from nbhelpers.files.rows import TWO_PATIENTS, Layout

UNREAD = "an attachment or result that can't be read"
FINAL, GROSS, ADDENDUM = "22637-3^Final diagnosis^LN", "22634-0^Gross^LN", "35265-8^Addendum^LN"


def message(
    accession, *results, status="F", lab="County Lab^33D", mrn="007", hour=0, test="11529-5", own="F"
):
    """A result is a final diagnosis, or (section, text), or (section, text, type). `own` is their OBX-11."""
    results = [(FINAL, each, "TX") if isinstance(each, str) else (*each, "TX") for each in results]
    return [
        rf"MSH|^~\&||{lab}^CLIA|||20240305{hour:02}||ORU^R01|1|P|2.5.1",
        f"PID|1||999^^^^SS~{mrn}^^^^MR||CANARY^CANARY||||||1 CANARY Street",
        "NTE|1||CANARY",
        f"OBR|1||{accession}^LAB|{test}|||202401311030{'|' * 9}^CANARY{'|' * 9}{status}",
        *(f"OBX|{n}|{each[2]}|{each[0]}||{each[1]}||||||{own}" for n, each in enumerate(results, 1)),
    ]


def edited(segments, old, new):
    assert any(old in segment for segment in segments)
    return [segment.replace(old, new) for segment in segments]


def feed(folder, *parts, name="feed.hl7"):
    (folder / name).write_text(
        "".join(f"{segment}\r" for part in parts for segment in part), newline="", encoding="utf-8"
    )
    return folder / name


def texts(source, notes=None, **options):
    documents = read_documents(source, Layout(**options), Counter() if notes is None else notes)
    return {each.id: each.text or each.problem for each in documents}


def noted(notes, words):
    return sum(count for note, count in notes.items() if words in note)


TWO = [*message("S1", (GROSS, "4 µm"), (GROSS, "firm"), "Left lung"), *message("S2", "Colon", mrn="8")]
BATCH = [r"FHS|^~\&|", r"BHS|^~\&|", *TWO, "BTS|2", "FTS|1"]
FEEDS = {
    "cr.hl7": "\r".join(TWO).encode(),
    "LF.HL7": "\n\n".join(TWO).encode("utf-8-sig"),
    "windows.txt": "\r\n".join(BATCH).encode("cp1252"),
    "unicode.dat": "\r\n".join(BATCH).encode("utf-16"),
    "framed": "\r".join(TWO).replace("MSH", "\x1c\r\x0bMSH").encode(),
    "printed.txt": "<CR>\n".join(TWO).encode(),
    "marks.hl7": "\r".join(TWO).replace("|", "#").replace("^", "$").encode(),
    "zipped.hl7.gz": gzip.compress("\r".join(TWO).encode()),
}


@pytest.mark.parametrize("name", FEEDS)
def test_messages_as_interfaces_save_them_alone_or_in_a_folder(tmp_path, name):
    (tmp_path / name).write_bytes(FEEDS[name])
    for source in tmp_path / name, tmp_path:
        assert [
            (d.id, d.patient, d.facility, d.kept, d.text)
            for d in read_documents(source, Layout(keep=["Date"]), Counter())
        ] == [
            (
                "S1",
                "007",
                "County Lab",
                {"Date": "2024-01-31"},
                "Gross\n4 µm\nfirm\n\nFinal diagnosis\nLeft lung",
            ),
            ("S2", "8", "County Lab", {"Date": "2024-01-31"}, "Final diagnosis\nColon"),
        ]


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (r"\H\H\T\E\N\\.br\a\F\b\X0D0A\c\.sp 2\d", "FT", "H&E\na|b\nc\n\nd"),
        (r"10^9 & more~C:\notes and\or", "TX", "10^9 & more\nC:\\notes and\\or"),
        ("first\nER+ second", "TX", "first\nER+ second"),
        ("7771000^Left^SCT", "CWE", "Left"),
        ("<^1", "SN", "<1"),
        (r"HER2\neu", "TX", r"HER2\neu"),
        (f"^text^html^Base64^{b64encode(b'<p>Left lung').decode()}", "ED", "Left lung"),
        ("CANARY^CANARY", "XPN", None),
    ],
)
def test_what_a_result_holds(tmp_path, caplog, value, kind, text):
    found = texts(feed(tmp_path, message("S1", ("22637-3", value, kind))))
    assert found == {"S1": f"Final diagnosis\n{text}" if text else "no text in the message"}
    assert not caplog.records


def sent(hour, *results, **options):
    return message("S1", *results, hour=hour, **options)


def document(hour, event, *results, completion="AU"):
    header, patient, _, _, *observations = edited(sent(hour, *results), "ORU^R01", f"MDM^{event}")
    return [header, patient, f"TXA|1|SP{'|' * 10}D{hour}|||S1||{completion}", *observations]


LINES = "breast", "ER:", "Positive"
CANCEL = [*edited(sent(2)[:2], "ORU^R01", "ORM^O01"), "ORC|CA||S1"]
# Name: the messages, the lines that stand without their sections' names, and the cause for review.
HISTORIES = {
    "all in one minute": (
        [sent(1, "draft", status="P"), sent(1, "left"), sent(1, "right", status="C")],
        "left right",
        CORRECTED,
    ),
    "two corrections": ([sent(1, "a"), sent(2, "b", status="C"), sent(3, "c", own="C")], "a b c", CORRECTED),
    "two corrections at once": ([sent(1, "a", status="C"), sent(1, "b", status="C")], "a b", CORRECTED),
    "the clocks go back": (
        [
            edited(sent(1, "old", status="C"), "0501|", "050150-0400|"),
            edited(sent(1, "new", status="C"), "0501|", "050110-0500|"),
        ],
        "old new",
        CORRECTED,
    ),
    "a correction without its original": ([sent(2, "a", status="C")], "a", CORRECTED),
    "an amended result": ([sent(2, "a", own="A")], "a", CORRECTED),
    "one line corrected": ([sent(1, *LINES), sent(2, "No", own="C")], "breast ER: Positive No", CORRECTED),
    "another test corrected": ([sent(1, "a"), sent(2, "b", status="C", test="x")], "a b", CORRECTED),
    "a correction without text": ([sent(1, "a"), sent(2, status="C")], "a", CORRECTED),
    "a correction in a comment": (
        [
            [*sent(1, "left"), "NTE|1||CANARY"],
            [*sent(2, "left", status="C"), "NTE|1||It is right & not left"],
        ],
        "left It is right & not left",
        CORRECTED,
    ),
    "a message that continues": ([[*sent(1, "a"), "DSC|next"]], "a", CONTINUED),
    "its continuation alone": ([edited(sent(1, "b"), "|2.5.1", "|2.5.1||next")], "b", CONTINUED),
    "an unmarked correction": ([sent(1, "left"), sent(2, "right")], "left right", UNCLEAR),
    "final after a correction": ([sent(1, "a", status="C"), sent(2, "a", "ALK")], "a ALK", CORRECTED),
    "sent again": ([sent(1, "a"), sent(2, "a"), sent(3, "a", (ADDENDUM, "b"))], "a b", ""),
    "an addendum by line": (
        [sent(1, *LINES), sent(2, "HER2:", "Positive", test=ADDENDUM)],
        "breast ER: Positive HER2: Positive",
        "",
    ),
    "a second synoptic report": (
        [sent(1, "ER:", "Positive") + sent(1, "PR:", "Positive")[3:]],
        "ER: Positive PR: Positive",
        "",
    ),
    "an addendum quotes the report": (
        [sent(1, "left"), sent(2, "left", "ALK", test=ADDENDUM)],
        "left left ALK",
        "",
    ),
    "an addendum corrected": (
        [sent(1, "a"), sent(2, "old", test=ADDENDUM), sent(3, "new", test=ADDENDUM, status="C")],
        "a old new",
        CORRECTED,
    ),
    "two addenda as corrections": (
        [sent(1, "a"), sent(2, (ADDENDUM, "b"), status="C"), sent(3, (ADDENDUM, "c"), status="C")],
        "a b c",
        CORRECTED,
    ),
    **{f"order {code}": ([sent(1, "a", status=code)], "a", NOT_FINAL) for code in "PARIM?"},
    "a preliminary result": ([sent(1, "a", own="P")], "a", NOT_FINAL),
    "some results, then all": ([sent(1, "a", status="A"), sent(2, "a", "b")], "a b", ""),
    "made final without its text": ([sent(1, "a", status="P"), sent(2, "", own="U")], "a", ""),
    "cancelled": ([sent(1, "a"), sent(2, (ADDENDUM, "b")), sent(3, "c", status="X")], "", WITHDRAWN),
    "cancelled by an order message": ([sent(1, "a"), CANCEL], "", WITHDRAWN),
    "wrong patient": ([sent(1, *LINES), sent(2, *LINES, status="C", own="W")], "", WITHDRAWN),
    "deleted without its text": ([sent(1, *LINES), sent(2, "", own="D")], "", WITHDRAWN),
    "one line deleted": ([sent(1, "a", "b"), sent(2, "b", own="D")], "a", WITHDRAWN),
    "a document": ([document(1, "T02", "a"), document(2, "T06", "b")], "a b", ""),
    "a document replaced": ([document(1, "T02", "a"), document(3, "T10", "c")], "a c", CORRECTED),
    "a document not signed": ([document(1, "T02", "a", completion="PA")], "a", NOT_FINAL),
    "a document cancelled": ([document(1, "T02", "a"), document(2, "T11")], "", WITHDRAWN),
    "a damaged attachment": ([sent(1, "see", (FINAL, "^application^pdf^Base64^AAAA", "ED"))], "see", UNREAD),
    "a link to the report": ([sent(1, "see", (FINAL, "report.pdf", "RP"))], "see", UNREAD),
    "a bar": ([sent(1, "arm | melanoma")], "arm | melanoma", "a result with an unescaped field separator"),
    "cut off": ([edited(sent(1, "a", "no tumour"), " tumour||||||F", "")], "a no", "a damaged message"),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_what_stands_of_a_report_in_any_order_of_arrival(tmp_path, name):
    parts, text, problem = HISTORIES[name]
    for order in permutations(parts):
        [report] = read_documents(feed(tmp_path, *order), Layout(), Counter())
        lines = [
            line
            for line in report.text.split("\n")
            if line.removesuffix(" (correction)")
            not in ("", "Final diagnosis", "Gross", "Addendum", "Comment")
        ]
        assert (report.id, " ".join(lines), report.problem) == ("S1", text, problem)


@st.composite
def any_message(draw, statuses="FFCCPAX", own="FFFCWP"):
    """Each line names its patient."""
    mrn = draw(st.sampled_from("12"))
    lines = st.tuples(
        st.sampled_from([FINAL, GROSS, ADDENDUM]), st.sampled_from("abc").map(f"<{mrn}>".__add__)
    )
    return message(
        draw(st.sampled_from(["S1", "S1", "S2"])),
        *draw(st.lists(lines, min_size=1, max_size=3)),
        mrn=mrn,
        status=draw(st.sampled_from(statuses)),
        own=draw(st.sampled_from(own)),
        hour=draw(st.integers(1, 3)),
        test=draw(st.sampled_from(["11529-5", "11529-5", "22049-1"])),
        lab=draw(st.sampled_from(["A^1", "A^1", "a lab^1", "A^2"])),
    )


def reports(folder, parts):
    return {
        d.id: (d.text, d.problem, d.patient, d.facility)
        for d in read_documents(feed(folder, *parts), Layout(), Counter())
    }


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(any_message(), min_size=2, max_size=8), st.data())
def test_neither_order_nor_repeats_change_a_report_and_no_text_joins_another_patient(
    tmp_path_factory, parts, data
):
    found = reports(tmp_path_factory.getbasetemp(), parts)
    again = data.draw(st.permutations(parts + data.draw(st.lists(st.sampled_from(parts), max_size=3))))
    assert reports(tmp_path_factory.getbasetemp(), again) == found
    for text, _, patient, _ in found.values():
        assert text.count("<") == text.count(f"<{patient}>")
    for mrn in "12":
        assert any(f"~{mrn}^" in part[1] for part in parts) == any(each[2] == mrn for each in found.values())


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(any_message(statuses="F", own="F"), min_size=2, max_size=8))
def test_no_final_line_vanishes(tmp_path_factory, parts):
    found = reports(tmp_path_factory.getbasetemp(), parts)
    for part in parts:
        own = "\n".join(text for id, (text, *_) in found.items() if f"|{id[:2]}^" in part[3])
        assert all(segment.split("|")[5] in own for segment in part[4:])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(any_message(), max_size=6), any_message(statuses="CF", own="C"))
def test_no_history_lets_a_corrected_report_pass(tmp_path_factory, parts, correction):
    alone = reports(tmp_path_factory.getbasetemp(), [correction])
    found = reports(tmp_path_factory.getbasetemp(), [*parts, edited(correction, "||||||C", " new||||||C")])
    assert all(problem == CORRECTED for _, problem, *_ in alone.values())
    assert all(problem for text, problem, *_ in found.values() if " new" in text)


def test_laboratories_are_told_apart_by_clia_and_patients_by_their_numbers(tmp_path):
    path = feed(
        tmp_path,
        *(message("one", "a", lab="Mercy^1"), message("one", "b", lab="Mercy Lab^1", status="C")),
        *(message("unnumbered", "a", lab="Mercy^"), message("unnumbered", "b", lab="Mercy^1", status="C")),
        *(message("two", "a", lab="City^2"), message("two", "b", lab="City^3", status="C")),
        *(message("reused", "a"), message("reused", "b", mrn="8", status="C")),
        [r"MSH|^~\&|||||||ACK"],
        ["MSH|"],
    )
    assert [
        (d.id, d.facility, d.text[-1:], d.problem) for d in read_documents(path, Layout(), Counter())
    ] == [
        ("one", "Mercy", "b", CORRECTED),
        ("unnumbered", "Mercy", "b", CORRECTED),
        ("two (City 2)", "City 2", "a", ""),
        ("two (City 3)", "City 3", "b", CORRECTED),
        ("reused (patient 1)", "County Lab", "a", TWO_PATIENTS),
        ("reused (patient 2)", "County Lab", "b", TWO_PATIENTS),
        ("message 10", "", "", "a damaged message"),
    ]


def test_a_social_security_number_joins_messages_but_never_two_record_numbers(tmp_path):
    without_mrn = edited(message("S1", "a"), "~007^^^^MR", "")
    assert reports(tmp_path, [without_mrn, message("S1", "a")])["S1"][1:3] == ("", "007")
    found = reports(tmp_path, [without_mrn, message("S1", "a"), message("S1", "b", mrn="8")])
    assert [each[1:3] for each in found.values()] == [(TWO_PATIENTS, mrn) for mrn in ("007", "8", "999")]


def test_each_message_is_read_in_the_character_set_that_it_names(tmp_path):
    def encoded(accession, named, encoding):
        return "\r".join(
            [*edited(message(accession, "sączek"), "|2.5.1", f"|2.5.1||||||{named}"), ""]
        ).encode(encoding)

    parts = ("S1", "8859/2", "iso8859-2"), ("S2", "UNICODE UTF-8", "utf-8"), ("S3", "UNICODE UTF-8", "cp1250")
    (tmp_path / "feed.hl7").write_bytes(b"".join(encoded(*part) for part in parts))
    assert [
        (d.text.split()[-1], d.problem[:6])
        for d in read_documents(tmp_path / "feed.hl7", Layout(), Counter())
    ] == [
        ("sączek", ""),
        ("sączek", ""),
        ("s⍰czek", "a byte"),
    ]


def test_an_addendum_sent_as_a_correction_erases_nothing(tmp_path):
    path = feed(tmp_path, message("S1", "Left lung"), message("S1", "ADDENDUM: ALK+", status="C"))
    assert texts(path) == {"S1": "Final diagnosis\nLeft lung\n\nFinal diagnosis (correction)\nADDENDUM: ALK+"}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 12) | st.integers(0, 300), st.integers(0, 6), st.text("|^~\\&\r.X1", max_size=4))
def test_a_damaged_message_harms_no_other(tmp_path_factory, at, cut, added):
    whole = "\r".join(message("S1", r"a\.br\b", (GROSS, "1^Left", "CWE")))
    path = feed(
        tmp_path_factory.getbasetemp(), [whole[:at] + added + whole[at + cut :]], message("S2", "Colon")
    )
    assert texts(path)["S2"] == "Final diagnosis\nColon"


def test_a_cut_batch_is_noted_and_what_is_no_feed_is_refused(tmp_path, monkeypatch):
    for parts, words in ((BATCH[:-2], "without a trailer"), ([*BATCH[:-2], "BTS|3"], "fewer messages")):
        texts(feed(tmp_path, parts), notes=(notes := Counter()))
        assert noted(notes, "HL7 batches") == noted(notes, words) == 1
    with pytest.raises(nb.InputError, match="no HL7 message"):
        texts(feed(tmp_path, ["CANARY"]))
    monkeypatch.setattr(messages, "MAX_LINE_CHARACTERS", 500)
    assert len(texts(feed(tmp_path, TWO))) == 2
    with pytest.raises(nb.InputError, match="over 500 characters, the limit"):
        texts(feed(tmp_path, message("S1", "x" * 500)))


def test_memory_stays_far_below_the_size_of_the_feed(tmp_path):
    path = feed(tmp_path, *(message(n, "word " * 20_000) for n in range(250)))
    tracemalloc.start()
    count = sum(1 for _ in read_documents(path, Layout(), Counter()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 250
    assert peak < path.stat().st_size / 4


def test_labels_are_joined_by_id_and_strays_are_located(tmp_path):
    path = feed(tmp_path, TWO, message("S3", "Skin"))
    (tmp_path / "codes.csv").write_text(
        "Accession,Site,ICD\nS2,C18,a\nS9,C50,\nS1,C34,b\nS2,C18,c\n", encoding="utf-8"
    )
    options = {"table": tmp_path / "codes.csv", "id": "Accession"}
    corpus = nb.load_corpus(path, labels="Site", multilabels="ICD", blank_as_label="Site", **options)
    assert corpus.documents.drop(columns="text").to_numpy().tolist() == [
        ["S1", "007", "C34", ["b"]],
        ["S2", "8", "C18", ["a", "c"]],
    ]
    assert (list(corpus.facilities), corpus.dates) == (["County Lab"] * 2, None)
    assert corpus.notes["Reports whose id is not in codes.csv (message 3)"] == 1
    assert corpus.notes["Ids in codes.csv without a report (row 3)"] == 1
    assert nb.load_corpus(path, labels="Site", date="date", **options).dates[0] == pd.Timestamp("2024-01-31")
    coding = read_documents(path, Layout(tasks={"Site": "single"}, keep=["ICD", "MRN"], **options), Counter())
    assert [(d.labels, d.kept) for d in coding][1:] == [
        ({"Site": "C18"}, {"ICD": "a", "MRN": "8"}),
        ({}, {"ICD": "", "MRN": "007"}),
    ]


def test_two_tables_join_and_either_may_hold_the_case():
    reports = pd.DataFrame({"Id": ["a", "b", "c"], "Report": ["one", "two", "three"]})
    codes = pd.DataFrame({"Id": ["c", "a", "b"], "Site": ["x", None, "y"], "MRN": [1, 1, 2]})
    for source, table in (reports.assign(Case=[7, 8, 7]), codes), (reports, codes.assign(Case=[7, 7, 8])):
        corpus = nb.load_corpus(
            source, table=table, text="Report", labels="Site", id="Id", case="Case", patient="MRN"
        )
        assert corpus.documents.to_numpy().tolist() == [
            ["7", "1", "one\n\nthree", "x"],
            ["8", "2", "two", "y"],
        ]


@pytest.mark.parametrize(
    ("table", "options", "error"),
    [
        (None, {}, "no column 'Site'.*table="),
        ({"id": ["S1"], "Sight": ["a"]}, {}, "no column 'Site'"),
        ({"id": ["S1"], "Site": ["a"]}, {"split": "Fold"}, "no column 'Fold'"),
        ({"id": ["S1", "S1"], "Site": ["a", "b"]}, {}, "your table, row 2, column 'Site'.*row 1"),
        ({"id": ["CANARY"], "Site": ["a"]}, {}, r"not in your table \(message 1, message 2\): 2"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, table, options, error):
    with pytest.raises(nb.InputError, match=error) as raised:
        nb.load_corpus(feed(tmp_path, TWO), labels="Site", table=table and pd.DataFrame(table), **options)
    assert "CANARY" not in str(raised.value)


def test_public_samples(real_data):
    samples = real_data / "formats"
    reports = list(
        read_documents(samples / "hl7" / "hl7_samples_from_official_documentation.txt", Layout(), Counter())
    )
    assert [each.id for each in reports] == ["06-123456-MH", "97 810430"]
    assert (reports[0].patient, reports[0].facility) == ("00466144", "INDEPENDENT LAB SERVICES")
    assert not any(word in each.text for each in reports for word in ("McMuffin", "Overshoot", "\\", "<CR>"))
    for kind, count in ("rtf", 4), ("docx", 2):
        reports += read_documents(samples / kind, Layout(), Counter())
        assert len(texts(samples / kind)) == count
    assert not any(each.problem for each in reports)
    # These say that they are preliminary, or hold only an empty attachment.
    assert Counter(each.problem for each in read_documents(samples / "hl7", Layout(), Counter())) == {
        "": 2,
        NOT_FINAL: 3,
        UNREAD: 1,
    }


def test_known_faults_of_other_readers(real_data):
    for case in pd.read_csv(real_data / "formats" / "cases.csv", keep_default_na=False).itertuples():
        for report in read_documents(real_data / "formats" / "cases" / case.file, Layout(), Counter()):
            if report.problem:
                assert case.review_with_its_cause_is_right == "yes", case.file
            else:
                text = " ".join(report.text.split())
                assert all(words in text for words in case.must_read.split("; ")), case.file
                assert not any(words and words in text for words in case.must_not_read.split("; ")), case.file


def test_a_doubtful_report_stays_out_of_training_and_goes_to_review_with_its_cause(tmp_path):
    reports, sites = (
        [f"{organ} {n}" for n in range(60) for organ in ("Left lung", "Colon")],
        ["C34", "C18"] * 60,
    )
    doubtful = message("P", "Colon", status="P"), message("X", "Colon"), message("X", status="X", hour=1)
    old = feed(tmp_path, *(message(f"S{n}", text, mrn=n) for n, text in enumerate(reports)), *doubtful)
    codes = pd.DataFrame({"Accession": [*(f"S{n}" for n in range(120)), "P", "X"], "Site": sites + sites[:2]})
    corpus = nb.load_corpus(old, table=codes, id="Accession", labels="Site")
    assert list(corpus.documents["id"]) == list(codes["Accession"][:120])
    assert corpus.notes[f"Reports left out: {NOT_FINAL} (message 121)"] == noted(corpus.notes, WITHDRAWN) == 1
    study = nb.Study.create(tmp_path / "study", corpus, preset="smoke")
    model = nb.load_model(study.train("keywords").path / "model")

    def coded(source, name, **options):
        path = nb.code_file(model, source, output=tmp_path / name, **options).path
        return pd.read_csv(path, dtype=str, keep_default_na=False)

    (month := tmp_path / "month").mkdir()
    feed(month, TWO, *doubtful)
    (month / "edited.rtf").write_text(r"{\rtf1 {\deleted Left lung}Colon}", encoding="utf-8")
    rows = coded(month, "month.csv", keep="MRN")
    assert rows[["id", "Site", "MRN", "facility"]].to_numpy().tolist() == [
        ["edited", "", "", ""],
        ["S1", "C34", "007", "County Lab"],
        ["S2", "C18", "8", "County Lab"],
        ["P", "C18", "007", "County Lab"],
        ["X", "", "007", "County Lab"],
    ]
    assert list(rows["review_reason"][[0, 3, 4]]) == ["deleted or struck-out text", NOT_FINAL, WITHDRAWN]
    rows = coded(pd.DataFrame({"No": ["S1", None], "text": "Colon"}), "table.csv", id="No")
    assert (list(rows["Site"]), rows["review_reason"][1]) == (["C18", "C18"], "no id")
