import pytest

import nbhelpers as nb
from nbhelpers.data.statements import Statements, usual_statements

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
        "Nuclear features of papillary carcinoma are lacking.",
        "Clinical history: 61, female. Invasive ductal carcinoma, grade 2. Diagnosis: fat necrosis.",
        "CLINICAL DETAILS\nRenal cell carcinoma, 3 cm.\nDIAGNOSIS\nOncocytoma.",
        "Excision for melanoma. Skin: scar.",
    ],
)
def test_what_is_denied_asked_recalled_or_bare_is_no_finding(text, mode):
    assert not Statements(nb.clean_text(text, mode=mode)).finds_cancer()


@cleanings
@pytest.mark.parametrize(
    "text",
    [
        "Invasive ductal carcinoma, not otherwise specified.",
        "No necrosis. GLIOBLASTOMA, WHO grade 4.",
        "No lymphoma, but adenocarcinoma invades the wall.",
        "History: a mass.\nFinal diagnosis: seminoma, 3 cm",
        "Seminoma. The seminoma is pure. Summary: seminoma.",
        "Adenocarcinoma. Vascular invasion is not identified.",
    ],
)
def test_a_finding_does(text, mode):
    assert Statements(nb.clean_text(text, mode=mode)).finds_cancer()


@cleanings
@pytest.mark.parametrize(
    ("text", "amended"),
    [
        ("Right breast: carcinoma. AMENDMENT: the specimen is from the left breast.", True),
        ("Lung: adenocarcinoma. The diagnosis should read squamous cell carcinoma.", True),
        ("Amended report, for the surgeon's name. Left breast: carcinoma.", True),
        ("Left breast: carcinoma. This report is WITHDRAWN.", True),
        ("The specimen was received, and labelled in error.", True),
        ("Left breast: carcinoma, ovoid. Right breast: benign. Addendum: ER positive.", False),
        ("Certified under the Clinical Laboratory Improvement Amendments of 1988.", False),
        ("If you have received this fax in error, call us.", False),
    ],
)
def test_any_word_of_amendment_or_withdrawal_counts(text, amended, mode):
    assert Statements(nb.clean_text(text, mode=mode)).is_amended() == amended


def tumour_passages(text):
    return [passage.strip(" .") for passage in Statements(text).tumour_passages()]


def test_each_tumour_has_its_own_passage_and_a_metastasis_has_none():
    text = "Left breast: carcinoma. Right breast: DCIS. Liver: metastatic ductal carcinoma."
    assert tumour_passages(text) == ["left breast: carcinoma", "right breast: dcis"]
    assert tumour_passages("Left breast: carcinoma. Right breast: no carcinoma.") == []


def test_lines_without_full_stops_have_a_passage_each():
    text = nb.clean_text("Colon: adenocarcinoma\nLeft kidney: papillary carcinoma", mode="light")
    assert tumour_passages(text) == ["colon: adenocarcinoma", "left kidney: papillary carcinoma"]


@pytest.mark.parametrize(
    "second",
    [
        "colon: adenocarcinoma with metastases in 2 nodes",
        "colon: adenocarcinoma, no metastasis",
        "nodes negative colon: adenocarcinoma",
    ],
)
def test_a_primary_has_its_passage_whatever_is_said_of_its_nodes(second):
    assert second in tumour_passages(f"Left breast: carcinoma. {second}.")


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
    assert usual_statements(cancers + ["Amended. Lung: adenocarcinoma."] * 20) == (True, False)
    assert usual_statements([]) == (False, False)
