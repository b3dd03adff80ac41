import pytest

import nbhelpers as nb
from nbhelpers.data.statements import cancer_statements, corrects_itself, tumour_passages, usual_statements

cleanings = pytest.mark.parametrize("mode", ["gao", "light"])


@cleanings
@pytest.mark.parametrize(
    "text",
    [
        "Fibroadenoma, 1.2 cm.",
        "Negative for atypia or carcinoma.",
        "No evidence of in situ or invasive carcinoma.",
        "Rule out carcinoma. R/O melanoma. ?lymphoma",
        "History of breast cancer. Mother had ovarian carcinoma.",
        "Clinical diagnosis: carcinoma of the colon. Final diagnosis: diverticulitis.",
        "Invasive carcinoma is not identified.",
        "Carcinoma in situ: absent. Malignant cells: none.",
        "Margins are free of carcinoma. Reported at the Cancer Center.",
        "Benign lymphomatoid papulosis.",
    ],
)
def test_what_is_denied_asked_or_recalled_states_no_cancer(text, mode):
    assert cancer_statements(nb.clean_text(text, mode=mode)) == []


@cleanings
@pytest.mark.parametrize(
    "text",
    [
        "Invasive ductal carcinoma, not otherwise specified.",
        "No necrosis. GLIOBLASTOMA, WHO grade 4.",
        "No lymphoma, but adenocarcinoma is present.",
        "History of a mass\nFinal diagnosis: seminoma",
        "Adenocarcinoma. Vascular invasion is not identified.",
    ],
)
def test_a_finding_does(text, mode):
    assert len(cancer_statements(nb.clean_text(text, mode=mode))) == 1


@pytest.mark.parametrize(
    ("text", "corrects"),
    [
        ("Right breast: carcinoma. AMENDMENT: the specimen is from the left breast.", True),
        ("Rt kidney: carcinoma. Addendum: the side was wrongly given, and is left.", True),
        ("Lung: adenocarcinoma. The diagnosis should read squamous cell carcinoma.", True),
        ("Amended report. Left breast: carcinoma.", False),
        (
            "Left breast: carcinoma, with a retracted nipple. Right breast: benign. Addendum: ER positive.",
            False,
        ),
    ],
)
def test_an_amendment(text, corrects):
    assert corrects_itself(text) == corrects


def test_each_tumour_has_its_own_passage_and_a_metastasis_has_none():
    text = "Left breast: carcinoma. Right breast: DCIS. Liver: metastatic carcinoma."
    assert tumour_passages(text) == ["left breast: carcinoma.", " right breast: dcis."]
    assert tumour_passages("Left breast: carcinoma. Right breast: no carcinoma.") == []


@pytest.mark.parametrize("text", ["Bilateral breast carcinoma", "Left and right breast carcinoma"])
def test_one_clause_for_both_sides_is_read_for_each(text):
    sides = [{"left", "right"} & set(passage.split()) for passage in tumour_passages(text)]
    assert {"left"} in sides and {"right"} in sides


def test_the_checks_are_off_where_training_reports_would_trip_them():
    cancers = ["Lung: adenocarcinoma."] * 80
    assert usual_statements(cancers) == (True, True)
    assert usual_statements(cancers + ["Lung: granuloma."] * 20) == (False, True)
    assert usual_statements(["Dolor abdominal de dos días."] * 20) == (False, True)
    assert usual_statements(["Left line changed to the right arm."] * 20) == (False, False)
    assert usual_statements([]) == (False, False)
