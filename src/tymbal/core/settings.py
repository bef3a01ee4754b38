"""Settings classes: frozen dataclasses whose constrained fields pydantic validates.

A field states its bounds in its annotation, as in `Annotated[int, Interval(ge=1, le=1000)]`, so they also appear in
the JSON schema. Pydantic is imported only when a value differs from its default, which keeps start-up fast.
"""

import difflib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NewType, cast, get_type_hints

from annotated_types import Ge, Gt, Interval

from tymbal.core.errors import InputError, prefix_input_errors

if TYPE_CHECKING:
    from pydantic import TypeAdapter

PositiveInt = Annotated[int, Ge(1)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
OpenFraction = Annotated[float, Interval(gt=0, lt=1)]

_REMEDIES = {
    "tuple_type": "Write a list, in square brackets",
    "int_parsing": "Write a whole number in digits, such as 100000",
    "float_parsing": "Write a number with a decimal point, such as 0.5 or 1e-5",
    "string_type": "Write a name or path, in quotes",
}


@dataclass(frozen=True)
class Pattern:
    """A constraint for `Annotated[str, Pattern(...)]`: the value must contain a match of the regular expression."""

    pattern: str

    def __get_pydantic_core_schema__(self, source_type: Any, handler: Any) -> Any:
        return {**handler(source_type), "pattern": self.pattern}


@dataclass(frozen=True)
class ValidatedSettings:
    """The base of every settings class. An invalid value raises an `InputError` that names its field."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_default = type(value) is type(field.default) and value == field.default
            if not is_default and not isinstance(value, ValidatedSettings):
                annotation = _get_annotations(cast(type, type(self)))[field.name]
                object.__setattr__(self, field.name, _validate_value(annotation, value, (field.name,)))
        self.check_consistency()

    def check_consistency(self) -> None:
        """Raise `InputError` if fields contradict one another. Bounds on one field belong in its annotation."""


@cache
def _get_annotations(settings_class: type) -> dict[str, Any]:
    return get_type_hints(settings_class, include_extras=True)


@cache
def get_type_adapter(annotation: Any, with_descriptions: bool = False) -> "TypeAdapter[Any]":
    """Return pydantic's validator of `annotation`. `with_descriptions` parses the source for attribute docstrings."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=with_descriptions)
    # Pydantic takes no config for a dataclass itself, but passes it down to one from an enclosing type.
    return TypeAdapter(NewType("Settings", annotation), config=config)  # type: ignore[arg-type]


def _list_keys(schema: dict[str, Any], location: Sequence[str | int]) -> list[str]:
    """List the keys of the section of `schema` that the key path `location` leads to."""
    node = schema
    for key in location:
        node = node.get("properties", {}).get(key) or node.get("additionalProperties") or {}
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node.get("properties", ()))


def _format_error(error: Mapping[str, Any], schema: dict[str, Any], prefix: tuple[str, ...]) -> str:
    """Describe one entry of a pydantic `ValidationError`. `prefix` is the key path of the validated value."""
    location = error["loc"]
    key = ".".join(map(str, (*prefix, *location)))
    match error["type"]:
        case "unexpected_keyword_argument":
            known_keys = _list_keys(schema, location[:-1])
            matches = difflib.get_close_matches(str(location[-1]).lower(), known_keys, 1)
            hint = f"Did you mean '{matches[0]}'?" if matches else f"The keys there are {', '.join(known_keys)}."
            return f"'{key}' is not a setting. {hint}"
        case "value_error":
            return f"{key}: " * bool(key) + str(error["ctx"]["error"])
        case "missing":
            return f"'{key}' is missing. Add it."
        case "dataclass_type":
            remedy = f"Write KEY: VALUE, with keys from {', '.join(_list_keys(schema, location))}"
        case error_type:
            remedy = _REMEDIES.get(error_type, error["msg"].replace("Input should", "It must"))
    return f"{key} is {error['input']!r}. {remedy}."


def _validate_value(annotation: Any, value: Any, prefix: tuple[str, ...] = ()) -> Any:
    from pydantic import ValidationError

    adapter = get_type_adapter(annotation)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        schema = adapter.json_schema()
        raise InputError(" ".join(_format_error(entry, schema, prefix) for entry in error.errors())) from None


def parse_settings[Settings](
    settings_class: type[Settings], values: Mapping[str, Any], source: object = "config"
) -> Settings:
    """Build a `settings_class` from the nested mapping `values`. An error message begins with `source`."""
    with prefix_input_errors(source):
        return cast(Settings, _validate_value(settings_class, values))


def serialize_settings(settings: Any, base_class: Any = None) -> dict[str, Any]:
    """Convert the dataclass `settings` to JSON types. With `base_class`, keep only the fields of that class."""
    values = json.loads(json.dumps(asdict(settings)))
    return {field.name: values[field.name] for field in fields(base_class or settings)}
