"""Every docstring's example runs. Where it shows what it prints, that is checked too."""

import doctest
import importlib
import pkgutil
import shutil
from unittest.mock import patch

import numpy as np
import pytest
import torch
from matplotlib import pyplot, rc_context

import nbhelpers as nb
from nbhelpers.study import catalogue

NAMES = [each.name for each in pkgutil.walk_packages(nb.__path__, "nbhelpers.") if "__" not in each.name]
MODULES = map(importlib.import_module, NAMES)
EXAMPLES = [each for module in MODULES for each in doctest.DocTestFinder().find(module) if each.examples]


class WhereShown(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.fixture(scope="module")
def scope(tmp_path_factory, tiny_encoder):
    """The names that an example may use without making them."""
    pyplot.switch_backend("agg")
    corpus = nb.load_corpus("synthetic", documents=80)
    study = nb.Study.create(tmp_path_factory.mktemp("examples"), corpus, preset="smoke", encoder=tiny_encoder)
    runs = [study.train(model, tasks="site") for model in ("keywords", "cnn")]
    reports = study.documents
    names = {
        "nb": nb,
        "np": np,
        "torch": torch,
        "chapter": nb.chapter,
        "layers": nb.layers,
        "plots": nb.plots,
    }
    names |= {"study": study, "runs": runs, "run": runs[0], "model": nb.load_model(runs[0].path)}
    names |= {"reports": reports, "texts": reports["text"][:3].tolist(), "text": reports["text"][0]}
    classifier = nb.TextClassifier(preset="smoke").fit(reports["text"], reports["site"])
    return names | {"classifier": classifier, "report": nb.Report("Our models")}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda each: each.name.removeprefix("nbhelpers."))
def test_an_example_runs(example, scope, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = dict(scope)
    failures = []
    with rc_context(), patch.dict(catalogue.STRATEGIES):
        doctest.DocTestRunner(WhereShown(), verbose=False).run(example, out=failures.append)
    pyplot.close("all")
    for run in set(scope["study"].runs) - set(scope["runs"]):
        shutil.rmtree(run.path)
    assert not failures, "".join(failures)
