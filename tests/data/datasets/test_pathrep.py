import pandas as pd

import nbhelpers as nb
from nbhelpers.data.datasets.tcga import read_tcga
from nbhelpers.data.splits import assign_splits


def test_the_published_test_split_is_whole_and_never_trained_on(real_data):
    corpus = nb.load_corpus("pathrep", data_dir=real_data / "tcga")
    published = pd.read_csv(
        real_data / "tcga" / "pathrep-bench" / "test.csv", index_col="bcr_patient_barcode"
    )
    split = assign_splits(corpus)
    test = corpus.documents[split == "test"].set_index("id")
    assert sorted(test.index) == sorted(published.index) and corpus.documents["patient"].is_unique
    assert (split != "test").sum() == 3244 and (split == "val").any()
    assert test["stage"].count() == 594 and corpus.documents["stage"].nunique() == 4
    assert test["cancer_type"].equals(published["type_code"][test.index])

    # Training takes the stage from the clinical tables, so they must mean what the benchmark means.
    both = pd.concat([test["stage"], read_tcga(real_data / "tcga")[1]["stage"]], axis=1).dropna()
    assert len(both) > 550 and (both.iloc[:, 0] == both.iloc[:, 1]).mean() > 0.98
