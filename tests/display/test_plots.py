from io import BytesIO
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from nbclient import NotebookClient

from nbhelpers.analysis.metrics import METRICS, SINGLE_LABEL
from nbhelpers.display import plots
from nbhelpers.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as a layout that collapsed


def scores(runs=("cnn",), tasks=("site",), metrics=("accuracy",)):
    index = pd.MultiIndex.from_product([runs, tasks, metrics], names=["run", "task", "metric"])
    table = index.to_frame(index=False).assign(split="test", n=1200, value=0.7, low=0.6, high=0.8)
    return table.assign(model=table["run"])


def png(figure):
    figure.savefig(file := BytesIO(), format="png")
    return file.getvalue()


def test_show_gives_the_same_picture_in_under_half_the_bytes(monkeypatch):
    shown = []
    monkeypatch.setattr(plots, "display", shown.append)
    figure = plots.intervals(scores(runs=["bert-first", "cnn", "hisan", "tfidf"], tasks=["site", "grade"]))
    figure.savefig(full := BytesIO(), format="png", bbox_inches="tight")
    plots.show(figure)
    (small,) = (BytesIO(image.data) for image in shown)
    before, after = (np.array(PIL.Image.open(file).convert("RGB"), dtype=int) for file in (full, small))
    assert np.abs(before - after).max() <= 16
    assert len(small.getvalue()) < len(full.getvalue()) / 2


def test_each_family_has_its_own_colour_and_marker():
    for look in (plots.colour, plots.marker):
        assert len({look(model) for model in ["bert-first", "cnn", "hisan", "tfidf", "majority"]}) == 5
        assert look("plm-icd") == look("bert-last") and look("keywords") == look("tfidf")


def test_rows_keep_their_order_and_majority_is_a_line():
    table = scores(["tfidf", "majority", "cnn"]).assign(value=[0.7, 0.2, 0.9])
    (ax,) = plots.intervals(table).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["tfidf", "cnn"]
    assert ax.yaxis_inverted() and ax.get_title() == "site\ntest n = 1,200"
    dots = [line.get_xydata().tolist() for line in ax.lines if line.get_marker() != "None"]
    assert dots == [[[0.7, 0]], [[0.9, 1]]]  # the second lies outside its interval, as macro-F1 can
    assert [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"] == [0.2]


def test_many_metrics_give_way_to_the_headline():
    few = scores(tasks=["grade"], metrics=["macro_f1", "roc_auc"])
    table = pd.concat([scores(metrics=SINGLE_LABEL), scores(tasks=["codes"], metrics=METRICS), few])
    shown = [ax.get_xlabel() for ax in plots.intervals(table).axes]
    assert shown == ["accuracy", "micro_f1", "macro_f1", "roc_auc"]


def test_dollars_stay_text_and_the_title_names_the_corpus():
    table = scores([r"cnn $\nosuch$"], [r"cost $\nosuch$, " + "a very long name " * 8])
    table.attrs["corpus"] = "synthetic reports"
    figure = plots.intervals(table, title=r"$\nosuch$")
    assert figure.get_suptitle().endswith("synthetic reports")
    assert len(png(figure)) < 60_000
    assert not plt.fignum_exists(figure.number)


def test_no_rows_or_no_scores_say_so():
    assert plots.intervals(scores().iloc[:0]).axes[0].texts[0].get_text() == "The table has no rows."
    assert plots.intervals(scores().assign(n=0, value=float("nan"))).axes[0].texts[0].get_text() == "no score"


def test_only_real_differences_are_filled():
    table = scores(["cnn (epochs=2)", "hisan"]).drop(columns="model")
    (ax,) = plots.differences(table.assign(reference="tfidf", difference=0.7, p_adjusted=[0.01, 0.2])).axes
    faces = [line.get_markerfacecolor() for line in ax.lines if line.get_marker() != "None"]
    assert faces == [plots.colour("cnn"), "white"]
    with pytest.raises(InputError, match=r"study\.compare"):
        plots.differences(table)


def test_learning_curves_ring_the_best_epoch_of_each_part():
    history = pd.DataFrame({"part": list("aaabb"), "epoch": [1, 2, 3, 1, 2], "loss": 1.0})
    history["val_score"] = [0.1, 0.6, 0.6, 0.9, 0.2]
    cnn = SimpleNamespace(name="cnn", model="cnn", history=history, corpus="synthetic reports")
    linear = SimpleNamespace(name="tfidf", model="tfidf", history=pd.DataFrame())
    figure = plots.learning_curves([linear, cnn])
    assert [ax.lines[-1].get_xydata().tolist() for ax in figure.axes[1::2]] == [[[2, 0.6]], [[1, 0.9]]]
    assert figure.get_suptitle().endswith("synthetic reports")
    assert "epochs" in plots.learning_curves([linear]).axes[0].texts[0].get_text()


@pytest.mark.slow
def test_a_notebook_shows_each_figure_once(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = [
        "from nbhelpers.display import plots\nplots.learning_curves([])",
        "display(plots.learning_curves([]))",
        "import matplotlib.pyplot as plt\nplots.style()\nplt.plot([1, 2]);",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, kernel_name="python3").execute()
    pictures = [sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in notebook.cells]
    assert pictures == [1, 1, 1]


def test_each_strategy_gets_a_panel_and_a_misspelt_one_the_nearest_name():
    assert len(plots.strategies().axes) == 9 and len(plots.strategies("hisan", "cnn").axes) == 2
    with pytest.raises(InputError, match="hisan"):
        plots.strategies("hisam")
