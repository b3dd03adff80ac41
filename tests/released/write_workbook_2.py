"""How workbook-2.zip was made, from synthetic reports. It must run on the release that wrote format 2:

git worktree add ../release b2f9532 && PYTHONPATH=../release python tests/released/write_workbook_2.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import openpyxl
from nbhelpers.data.files.entries import enter, read_coded, settle

import nbhelpers as nb
from nbhelpers.storage import FORMAT

TASKS = ["site", "findings"]


def type_in(path, truth):
    """As a coder does in Excel, from the first row down."""
    book = openpyxl.load_workbook(path)
    header, *rows = book["coded"].iter_rows()
    for cells, labels in zip(rows, truth, strict=False):
        row = {name.value: cell for name, cell in zip(header, cells, strict=True)}
        row["site_coder"].value = labels["site"]
        row["findings_coder"].value = json.dumps(labels["findings"])
    book.save(path)


def decide(path, truth, places):
    """As the review widget does."""
    rows = read_coded(path).rows
    for place in places:
        for task in TASKS:
            enter(path, rows[place], task, truth[place][task])


def main(scratch, archive):
    assert FORMAT == 2
    study = nb.Study.create(scratch / "study", nb.load_corpus("synthetic", documents=400), preset="smoke")
    model = nb.load_model(study.train("keywords", tasks=TASKS).path)
    new = nb.load_corpus("synthetic", documents=16, seed=7).documents
    new[["id", "patient"]] = "N" + new[["id", "patient"]]
    truth, path = new.to_dict("records"), scratch / "month" / "coded.xlsx"
    options = {"id": "id", "keep": "patient", "include_text": True, "titles": study.titles}
    nb.code_file(model, new, output=path, target=0.5, audit_share=0.8, **options)

    type_in(path, truth[:6])
    decide(path, truth, range(6, 10))
    settle(path)
    enter(path, read_coded(path).rows[10], "site", "C99")  # a slip, which the coder goes back to mend
    decide(path, truth, range(10, 16))  # these wait in the tray, as when Excel holds the workbook open

    expected = {
        "entries": {row.record["id"]: row.entries for row in read_coded(path).rows},
        "audit": nb.audit(path).fields.to_dict("index"),
    }
    path.with_name("expected.json").write_text(json.dumps(expected), encoding="utf-8")
    shutil.make_archive(archive, "zip", path.parent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), str(Path(__file__).resolve().with_name("workbook-2")))
