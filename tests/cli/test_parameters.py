import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.cli.parameters import Parameter, coerce, declarations, read_yaml
from nbhelpers.errors import InputError


@pytest.mark.parametrize(
    ("typed", "annotation", "expected"),
    [
        ("[1,2]", list[int], [1, 2]),
        ("1, 2", list[int], [1, 2]),
        ("1", list[int], [1]),
        (1, list[int], [1]),
        ((1, 2), list[int], [1, 2]),
        ("false", bool, False),
        ("False", bool | None, False),
        ("2e-5", float | None, 2e-5),
        ("None", int | None, None),
        ("null", list[str] | None, None),
        ("None", str, "None"),
        ("0040", str, "0040"),
        ("[draft] site", str | None, "[draft] site"),
        ("0040,250.10", list[str], ["0040", "250.10"]),
        ("[0040, no, 'a, b']", list[str] | None, ["0040", "no", "a, b"]),
        ("Primary site,", list[str], ["Primary site"]),
        (Path("runs"), str, "runs"),
        ("{rate: 2e-5, joint: false, n: 3}", dict, {"rate": 2e-5, "joint": False, "n": 3}),
        ('{"a": "1", "b": [1, null]}', dict, {"a": "1", "b": [1, None]}),
        ("{'joint': True, 'window': None}", dict, {"joint": True, "window": None}),
        ("blank: {side: no, code: 0040}", dict, {"blank": {"side": "no", "code": "0040"}}),
        ("{code: 250.10}", dict[str, str], {"code": "250.10"}),
    ],
)
def test_the_declared_type_decides(typed, annotation, expected):
    value = coerce("name", typed, annotation)
    assert repr(value) == repr(expected)  # repr tells 1 from 1.0 and from True
    assert coerce("name", value, annotation) == value


@pytest.mark.parametrize(
    ("typed", "annotation", "says"),
    [
        ("two", int | None, "valid integer"),
        ("1.5", int, "valid integer"),
        ("1,x", list[int], "valid integer"),
        ("maybe", bool, "boolean"),
        ("[1, 2", list[int], "YAML"),
        ("epochs=3", dict, "dictionary"),
        (None, int, "integer"),
        (40, str, "quotes"),
        (250.1, list[str] | None, "quotes"),
    ],
)
def test_a_bad_value_names_its_parameter(typed, annotation, says):
    with pytest.raises(InputError, match=f"'width'.*{says}"):
        coerce("width", typed, annotation)


def test_yaml_is_typed_by_the_declaration_too():
    values = read_yaml("{rate: 2e-5, id: 0040, tasks: [no], settings: {dropout: 0.1}}", "-y")
    types = {"rate": float, "id": str, "tasks": list[str], "settings": dict}
    typed = {name: coerce(name, values[name], kind) for name, kind in types.items()}
    assert typed == {"rate": 2e-5, "id": "0040", "tasks": ["no"], "settings": {"dropout": 0.1}}
    assert {type(typed["id"]), type(typed["tasks"][0])} == {str}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs"]))))
def test_any_names_survive_as_a_json_list(names):
    assert coerce("tasks", json.dumps(names), list[str] | None) == names


def test_declarations_are_read_without_running_them():
    cell = 'seeds: list[int] = [0]  # one run each\n\nquery: str | None = "a=b"'
    assert declarations(cell) == {"seeds": Parameter(list[int], [0]), "query": Parameter(str | None, "a=b")}


@pytest.mark.parametrize(
    "line", ["b = 1", "b: int = a + 1", "b: int", "b: Path = 'x'", "import os", "b: = 1"]
)
def test_anything_else_in_the_cell_is_refused_by_line(line):
    with pytest.raises(InputError, match="Line 2"):
        declarations(f"a: int = 1\n{line}")
