import openpyxl
import pytest

import nbhelpers as nb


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
