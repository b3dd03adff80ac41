"""A notebook's parameters: what it declares, and how typed text becomes a value of the declared type."""

import ast
import json
import re
from dataclasses import dataclass
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError

from nbhelpers.errors import InputError

_TYPES = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)} | {"Literal": Literal}
_NOTHING = ("none", "null")
_WORDS = {"true": True, "false": False} | dict.fromkeys(_NOTHING)
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    default: Any


def declarations(source: str) -> dict[str, Parameter]:
    """The parameters in the source of a parameters cell, read without running it."""
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise InputError(f"Line {error.lineno} of the parameters cell is not Python: {error.msg}.") from None
    return dict(map(_declaration, statements))


def _declaration(statement: ast.stmt) -> tuple[str, Parameter]:
    malformed = InputError(
        f"Line {statement.lineno} of the parameters cell must be a name, a type and a plain value, "
        "like `epochs: int | None = None`. Move anything else to a later cell."
    )
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name), annotation=written, value=ast.expr() as value):
            try:
                annotation = eval(ast.unparse(written), {"__builtins__": {}}, _TYPES)
                default = ast.literal_eval(value)
            except (NameError, TypeError, ValueError):
                raise malformed from None
            return name, Parameter(annotation, coerce(name, default, annotation))
    raise malformed


def coerce(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type. Only the type decides what text means, so a code keeps its zeros."""
    arms = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = {get_origin(arm) or arm for arm in arms}
    if isinstance(value, PurePath):
        value = str(value)
    if isinstance(value, str):
        text = value.strip()
        if NoneType in kinds and text.lower() in _NOTHING:
            return None
        if (list in kinds and text.startswith("[")) or (dict in kinds and str not in kinds):
            value = read_yaml(text, f"Parameter {name!r}")
        elif list in kinds and str not in kinds:
            value = [item.strip() for item in text.split(",") if item.strip()]
    elif list in kinds and isinstance(value, int | float):
        value = [value]
    if isinstance(value, dict) and not any(get_args(arm) for arm in arms):
        value = _guess_types(value)
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        expected = annotation.__name__ if isinstance(annotation, type) else annotation
        remedy = problem["msg"]
        if problem["type"] == "string_type" and isinstance(problem["input"], int | float):
            # Turning it back into text would be a guess: 40 may have been typed as 0040.
            remedy = "Put it in quotes, or with plain papermill pass it with -r, so that it stays text"
        raise InputError(f"Parameter {name!r} takes {expected}, not {value!r}. {remedy}.") from None


class _Unquoted(str):
    """A YAML scalar written without quotes, which may stand for a number or a truth value."""


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text. YAML's own rules make 0040 thirty-two, `no` false and 2e-5 a string."""

    def construct_scalar(self, node: Any) -> str:
        return node.value if node.style else _Unquoted(node.value)


def read_yaml(text: str, origin: str) -> Any:
    """YAML or JSON as lists and dicts of text, ready for `coerce`."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError:
        raise InputError(
            f"{origin} is not valid YAML or JSON: {text!r}. Write a list as [a, b] and a mapping as "
            "{a: 1, b: 2}, inside quotes on a command line."
        ) from None


def _guess_types(value: Any) -> Any:
    """Inside a plain `dict` nothing is declared, so what JSON would take for a number is one."""
    if isinstance(value, dict):
        return {str(k) if isinstance(k, _Unquoted) else k: _guess_types(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_guess_types(item) for item in value]
    if isinstance(value, _Unquoted):
        return json.loads(value) if _JSON_NUMBER.fullmatch(value) else _WORDS.get(value.lower(), str(value))
    return value
