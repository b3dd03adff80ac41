import os
import shutil
import subprocess

import openpyxl
import pytest

import nbhelpers as nb
from nbhelpers.registry.desk import Desk


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    corpus = nb.load_corpus("synthetic", documents=400)
    return nb.Study.create(tmp_path_factory.mktemp("study"), corpus, preset="smoke")


@pytest.fixture(scope="session")
def run(study):
    return study.train("keywords")


@pytest.fixture(scope="session")
def model(run):
    return nb.load_model(run.path)


@pytest.fixture(scope="session")
def table(study):
    return study.documents.query("split == 'test'").reset_index(drop=True)


@pytest.fixture(scope="session")
def new():
    """A month's reports, with their true labels under other names than the tasks'."""
    table = nb.load_corpus("synthetic", documents=40, seed=7).documents
    table = table.assign(
        id="N" + table["id"], patient="N" + table["patient"], Hospital=["North", "South"] * 20
    )
    return table.rename(columns={"id": "Accession", "patient": "MRN", "text": "Report"}).rename(
        columns={task: f"true {task}" for task in table.columns[3:-1]}
    )


@pytest.fixture
def month(model, new, tmp_path):
    """A function that codes `new` into a workbook, and returns its path."""

    def code(name="coded.xlsx", source=new, **options):
        usual = {"text": "Report", "id": "Accession", "tasks": ["site", "grade"], "target": 0.8}
        return nb.code_file(model, source, output=tmp_path / name, **usual | options).path

    return code


@pytest.fixture(scope="session")
def type_in():
    """A function that edits a workbook: `change` takes a row's values by column, and gives the new ones."""

    def edit(path, change):
        book = openpyxl.load_workbook(path)
        header, *rows = book["coded"].iter_rows()
        for cells in rows:
            row = {name.value: cell for name, cell in zip(header, cells, strict=True)}
            for name, value in (change({name: cell.value for name, cell in row.items()}) or {}).items():
                row[name].value = value
        book.save(path)
        return path

    return edit


@pytest.fixture(scope="session")
def sort_visible():
    """A function that puts a workbook's rows in another order, and leaves the columns of `but` behind."""

    def sort(path, order=reversed, but=("record",)):
        book = openpyxl.load_workbook(path)
        places = list(order(range(book["coded"].max_row - 1)))
        for header, *cells in book["coded"].iter_cols():
            if header.value not in but:
                values = [cells[place].value for place in places]
                for cell, value in zip(cells, values, strict=True):
                    cell.value = value
        book.save(path)
        return path

    return sort


@pytest.fixture(scope="session")
def libreoffice(tmp_path_factory):
    """A function that opens a file in LibreOffice, and saves it in its place."""
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("LibreOffice is not installed")
    folder = tmp_path_factory.mktemp("libreoffice")

    def save(path):
        command = ["soffice", f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
        command += ["--convert-to", path.suffix[1:], "--outdir", folder, path]
        subprocess.run(command, check=True, capture_output=True)
        shutil.move(folder / path.name, path)
        return path

    return save


@pytest.fixture
def open_desk():
    """A function that gives a desk at its first open answer."""
    desks = []

    def start(path, reports=None, coder="A"):
        desks.append(Desk(path, reports, None, coder))
        desks[-1].advance()
        return desks[-1]

    yield start
    for desk in desks:
        desk.close()
