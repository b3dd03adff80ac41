"""Reports a second through `code_file`, from a CSV of all TCGA reports to a CSV and to a workbook."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from measure import seconds

import nbhelpers as nb

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("study")
    parser.add_argument("--tasks", nargs="+", default=["site"])
    arguments = parser.parse_args()
    study = nb.Study.create(
        arguments.study, nb.load_corpus("tcga", data_dir=arguments.data_dir), preset="cpu"
    )
    model = nb.load_model(study.train("keywords", tasks=arguments.tasks).path)
    with tempfile.TemporaryDirectory() as folder:
        study.documents[["id", "text"]].to_csv(reports := Path(folder, "reports.csv"), index=False)
        for name in ("coded.csv", "coded.xlsx"):
            took = seconds(partial(nb.code_file, model, reports, output=Path(folder, name), id="id"))
            print(f"{name}: {len(study.documents) / took:,.0f} reports a second")
