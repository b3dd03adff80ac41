"""How workbook-3.zip was made, from synthetic reports. It must run on the release that wrote format 3:

git worktree add ../release aceba9a && PYTHONPATH=../release python tests/released/write_workbook_3.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import openpyxl

import nbhelpers as nb
from nbhelpers.registry.desk import Desk
from nbhelpers.registry.entries import read_coded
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


def work_through(path, coder, truth, answers):
    """As a coder does at the desk, who starts with a slip and goes back to mend it."""
    desk = Desk(path, None, None, coder)
    desk.advance()
    desk.decide("C99")
    desk.back()
    for _ in range(answers):
        row, task = desk.queue[desk.place]
        desk.decide(truth[row.id][task])
    desk.close()


def main(scratch, archive):
    assert FORMAT == 3
    study = nb.Study.create(scratch / "study", nb.load_corpus("synthetic", documents=400), preset="smoke")
    model = nb.load_model(study.train("keywords", tasks=TASKS).path)
    new = nb.load_corpus("synthetic", documents=16, seed=7).documents
    new[["id", "patient"]] = "N" + new[["id", "patient"]]
    path = scratch / "month" / "coded.xlsx"
    options = {"id": "id", "keep": "patient", "include_text": True, "titles": study.titles}
    nb.code_file(model, new, output=path, target=0.5, audit_share=1, **options)

    type_in(path, new[:6].to_dict("records"))
    for coder in "A", "B":
        work_through(path, coder, new.set_index("id").to_dict("index"), answers=10)
    nb.desk.save_copy(path, scratch / "month" / "sent" / "copy.xlsx")

    rows = read_coded(path).rows
    expected = {
        "entries": {row.id: {task: row.label(task) for task in TASKS} for row in rows},
        "coders": {row.id: [entry.coder for entry in row.history["site"].values()] for row in rows},
        "audit": nb.audit(path).fields.to_dict("index"),
    }
    path.with_name("expected.json").write_text(json.dumps(expected), encoding="utf-8")
    shutil.make_archive(archive, "zip", path.parent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), str(Path(__file__).resolve().with_name("workbook-3")))
