import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import nbhelpers as nb
from nbhelpers.data.datasets import codiesp
from nbhelpers.errors import InputError

SPANISH = 'Varón de 70 años.\r\n"Riñón" con quiste.\r\nEcografía.'
QUOTES = [
    'DIAGNOSTICO\tn28.1\t"Riñón" quiste\t19 26;31 31;31 37',
    "DIAGNOSTICO\tn28.89\tquiste\t31 37",
    "PROCEDIMIENTO\t0040\tEcografía\t40 49",
]


def write(folder, *, without="nothing"):
    """A made-up CodiEsp: cases a and b in each part, b with no procedure."""
    with zipfile.ZipFile(folder / "codiesp.zip", "w") as archive:
        for part in codiesp.PARTS:
            members = {
                f"{part}D.tsv": f"{part}-a\tn28.89\n{part}-a\tn28.1\n{part}-b\tr52\n",
                f"{part}P.tsv": f"{part}-a\t0040\n",
                f"{part}X.tsv": "".join(f"{part}-a\t{quote}\n" for quote in QUOTES),
                "text_files/": "",
                f"text_files/{part}-a.txt": SPANISH,
                f"text_files/{part}-b.txt": "Dolor.",
                f"text_files_en/{part}-a.txt": "Kidney cyst.",
                f"text_files_en/{part}-b.txt": "Pain.",
            }
            for name, content in members.items():
                if without not in name:
                    archive.writestr(f"{codiesp.ROOT}/{part}/{name}", content)
        archive.writestr(f"{codiesp.ROOT}/background/text_files_en/c.txt", "Unlabelled.")
    return folder


def test_english_has_labels_and_the_official_split_but_no_spans(tmp_path):
    corpus = codiesp.load_codiesp(data_dir=write(tmp_path))
    assert list(corpus.documents) == ["id", "patient", "text", *corpus.tasks]
    assert corpus.documents.head(2).to_numpy().tolist() == [
        ["train-a", "train-a", "Kidney cyst.", ["n28.1", "n28.89"], ["n28"], ["0040"]],
        ["train-b", "train-b", "Pain.", ["r52"], ["r52"], []],
    ]
    assert corpus.split.tolist() == ["train", "train", "val", "val", "test", "test"]
    assert corpus.evidence.empty


def test_spans_survive_accents_line_ends_and_gaps(tmp_path):
    corpus = codiesp.load_codiesp(data_dir=write(tmp_path), language="es")
    text, spans = corpus.documents["text"][0], corpus.evidence.query("id == 'train-a'")
    assert [(span.task, span.label, text[span.start : span.end]) for span in spans.itertuples()] == [
        ("diagnosis", "n28.1", '"Riñón"'),
        ("diagnosis", "n28.1", "quiste"),
        ("diagnosis", "n28.89", "quiste"),
        ("category", "n28", '"Riñón"'),
        ("category", "n28", "quiste"),
        ("procedure", "0040", "Ecografía"),
    ]


def test_a_missing_archive_is_downloaded(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=write(tmp_path))) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(codiesp, "URL", f"http://127.0.0.1:{server.server_port}/codiesp.zip?download=1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert len(codiesp.load_codiesp(data_dir=tmp_path / "data").documents) == 6
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["codiesp.zip"]


@pytest.mark.parametrize("without", ["testD.tsv", "text_files_en"])
def test_an_incomplete_archive_names_what_it_lacks(tmp_path, without):
    with pytest.raises(InputError, match=f"not the published file .*{without}"):
        codiesp.load_codiesp(data_dir=write(tmp_path, without=without))


def test_an_unknown_language_is_refused(tmp_path):
    with pytest.raises(InputError, match="language='ES': Input should be 'en' or 'es'"):
        nb.load_corpus("codiesp", data_dir=write(tmp_path), language="ES")


@pytest.fixture
def folder(real_data):
    if not (real_data / "codiesp" / "codiesp.zip").is_file():
        pytest.skip("codiesp.zip is not there")
    return real_data / "codiesp"


def test_real_languages_differ_only_in_text(folder):
    english, spanish = (codiesp.load_codiesp(data_dir=folder, language=name) for name in ("en", "es"))
    assert english.split.value_counts().to_dict() == {"train": 500, "val": 250, "test": 250}
    assert english.documents.drop(columns="text").equals(spanish.documents.drop(columns="text"))
    assert (english.documents["text"] != spanish.documents["text"]).all()
    assert (english.documents["procedure"].map(len) > 0).sum() == 435 + 222 + 224


def test_real_spans_cut_out_the_coders_quotes(folder):
    corpus = codiesp.load_codiesp(data_dir=folder, language="es")
    documents = corpus.documents.set_index("id")
    texts, evidence = documents["text"].to_dict(), set(corpus.evidence.itertuples(index=False, name=None))
    with zipfile.ZipFile(folder / "codiesp.zip") as archive:
        tables = [archive.read(f"{codiesp.ROOT}/{part}/{part}X.tsv").decode() for part in codiesp.PARTS]
    expected = set()
    for line in "".join(tables).splitlines():
        case, kind, code, quote, positions = line.split("\t")
        spans = [tuple(map(int, span.split())) for span in positions.split(";")]
        cut = " ".join(texts[case][start:end] for start, end in spans)
        # A few published spans take in a neighbouring mark that their quote leaves out.
        assert cut.strip(" .,(%") == quote.strip(" .,(%")
        labels = {"diagnosis": code, "category": code[:3]} if kind == "DIAGNOSTICO" else {"procedure": code}
        expected |= {(case, *label, *span) for label in labels.items() for span in spans if span[0] < span[1]}
    assert evidence == expected
    labelled = {(case, task, x) for task in corpus.tasks for case, xs in documents[task].items() for x in xs}
    assert {span[:3] for span in evidence} == labelled
