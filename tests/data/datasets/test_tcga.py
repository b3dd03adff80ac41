import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.data.datasets import tcga
from nbhelpers.data.splits import assign_splits
from nbhelpers.errors import InputError

BRCA, LUAD = (f"nationwidechildrens.org_clinical_patient_{name}.txt" for name in ("brca", "luad"))
TABLES = {
    BRCA: """\
bcr_patient_barcode|icd_o_3_site|icd_o_3_histology|anatomic_neoplasm_subdivision|tumor_pt|remark
bcr_patient_barcode|icd_o_3_site|icd_o_3_histology|anatomic_neoplasm_subdivision|pathologic_T|remark
CDE_ID:1|CDE_ID:2|CDE_ID:3|CDE_ID:4|CDE_ID:5|CDE_ID:6
TCGA-00-0001|C50.4|8500/3|Left Upper Outer Quadrant|T1c|"4 µm
TCGA-00-0002|[Not Available]|8520/2|Left, Right|TX|
""",
    LUAD: """\
bcr_patient_barcode|icd_o_3_site|anatomic_organ_subdivision|pathologic_N|neoplasm_histologic_grade
bcr_patient_barcode|site|location|nodes|grade
CDE_ID:1|CDE_ID:2|CDE_ID:3|CDE_ID:4|CDE_ID:5
TCGA-00-0003|C34.1|R-Upper|N0 (i+)|G2
""",
}


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A tiny made-up TCGA on a loopback server: its folder, and the paths asked for so far."""
    folder = tmp_path / "published"
    folder.mkdir()
    for name, table in TABLES.items():
        (folder / name).write_text(table.replace("|", "\t"), encoding="latin-1")
    with zipfile.ZipFile(folder / tcga.REPORTS, "w") as archive:
        archive.writestr("__MACOSX/._TCGA_Reports.csv", "junk")
        rows = "".join(f"TCGA-00-000{n}.r{n},report {n}\n" for n in (3, 1, 2, 4))
        archive.writestr("TCGA_Reports.csv", "patient_filename,text\n" + rows)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("REPORTS_URL", "TABLES_URL"):
            monkeypatch.setattr(tcga, name, f"http://127.0.0.1:{server.server_port}")
        hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}
        monkeypatch.setattr(tcga, "SHA256", hashes)
        yield folder, asked
        server.shutdown()


def test_labels_come_from_the_clinical_tables(published):
    corpus = tcga.load_tcga(data_dir=published[0])
    assert list(corpus.documents) == ["id", "patient", "text", *corpus.tasks]
    assert corpus.documents.fillna("-").agg(" ".join, axis=1).tolist() == [
        "TCGA-00-0001.r1 TCGA-00-0001 report 1 BRCA C50 C50.4 8500 3 left - T1 -",
        "TCGA-00-0002.r2 TCGA-00-0002 report 2 BRCA - - 8520 2 bilateral - - -",
        "TCGA-00-0003.r3 TCGA-00-0003 report 3 LUAD C34 C34.1 - - right G2 - N0",
    ]
    assert list(corpus.notes.values()) == [1]


def test_the_published_subset_has_its_own_split_and_counts_other_texts(published, tmp_path, monkeypatch):
    monkeypatch.setattr(tcga, "PUBLISHED", tmp_path / "list.csv")
    same = hashlib.sha256(b"report 3").hexdigest()[:8]
    listed = f"id,split,text_sha256\nTCGA-00-0003.r3,test,{same}\nTCGA-00-0001.r1,val,00000000\n"
    tcga.PUBLISHED.write_text(listed, encoding="utf-8")
    corpus = tcga.load_tcga(data_dir=published[0], subset="published")
    assert dict(zip(corpus.documents["text"], corpus.split, strict=True)) == {
        "report 1": "val",
        "report 3": "test",
    }
    [(note, count)] = corpus.notes.items()
    assert "text differs" in note and count == 1

    tcga.PUBLISHED.write_text(f"{listed}TCGA-00-0009.r9,train,00000000\n", encoding="utf-8")
    with pytest.raises(InputError, match="lacks 1 of the 3 published reports"):
        tcga.load_tcga(data_dir=published[0], subset="published")
    with pytest.raises(InputError, match="should be 'all' or 'published'"):
        nb.load_corpus("tcga", data_dir=published[0], subset="publish")


def test_the_published_list_is_that_of_the_published_runs():
    listed = pd.read_csv(tcga.PUBLISHED, index_col="id")["split"]
    assert listed[listed != "train"].to_dict() == nb.Published().documents("tcga")["split"].to_dict()
    assert (listed == "train").sum() == nb.Published().choices("tcga")["train_documents"]


def test_only_missing_files_are_downloaded(published, tmp_path):
    _, asked = published
    folder = tmp_path / "data" / "tcga"
    first = tcga.load_tcga(data_dir=folder)
    assert len(asked) == 3
    (folder / LUAD).unlink()
    pd.testing.assert_frame_equal(tcga.load_tcga(data_dir=str(folder)).documents, first.documents)
    assert asked[3:] == [f"/{LUAD}"]


def test_the_users_files_are_neither_hashed_nor_written_to(published):
    folder, asked = published
    (folder / LUAD).write_bytes((folder / LUAD).read_bytes().replace(b"G2", b"G3"))
    before = folder.stat().st_mtime_ns  # a file made in the folder, however briefly, would change this
    assert tcga.load_tcga(data_dir=folder).documents["grade"].iloc[2] == "G3"
    assert (asked, folder.stat().st_mtime_ns) == ([], before)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda path: path.unlink(), "404"), (lambda path: path.write_text("x", encoding="utf-8"), "SHA256")],
)
def test_a_failed_download_says_what_to_fetch_and_leaves_no_file(published, tmp_path, spoil, cause):
    spoil(published[0] / LUAD)
    with pytest.raises(InputError, match=f"Fetch it from {tcga.TABLES_URL}/{LUAD} .*{cause}"):
        tcga.load_tcga(data_dir=tmp_path / "data")
    assert {path.name for path in (tmp_path / "data").iterdir()} <= {BRCA, tcga.REPORTS}


@pytest.mark.parametrize("name", [tcga.REPORTS, BRCA])
@pytest.mark.parametrize("content", ["", "<html>\n<body>\nSign in\n</body>\n</html>"])
def test_a_damaged_file_is_named(published, name, content):
    (published[0] / name).write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=f"{name}.*Delete it"):
        tcga.load_tcga(data_dir=published[0])


def test_real_reports(real_data):
    folder = real_data / "tcga"
    if not all((folder / name).is_file() for name in tcga.SHA256):
        pytest.skip("the TCGA files are not all there")
    for name in tcga.SHA256.keys() - {tcga.REPORTS}:
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == tcga.SHA256[name]
    corpus = tcga.load_tcga(data_dir=folder, subset="published")
    documents = corpus.documents
    assert {task: (documents[task].count(), documents[task].nunique()) for task in corpus.tasks} == {
        "cancer_type": (3972, 32),
        "site": (3972, 45),
        "subsite": (3972, 110),
        "histology": (3972, 105),
        "behavior": (3972, 3),
        "laterality": (2517, 4),
        "grade": (1196, 4),
        "t_stage": (3424, 4),
        "n_stage": (3194, 4),
    }
    assert assign_splits(corpus).value_counts().to_dict() == {"train": 2766, "val": 596, "test": 610}
