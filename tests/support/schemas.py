"""Schemas as pydantic, zod and OpenAPI converters write them, each with valid arguments."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from toolrail.contracts.aliases import aliases_of
from toolrail.tools import Toolset


class Box(BaseModel):
    size: int = Field(alias="größe", ge=1)
    inside: list["Box"]


class Place(BaseModel):
    at: tuple[float, float]
    day: date
    price: Decimal


class Choice(BaseModel):
    grade: Literal["a", "b", None]
    mixed: Literal[1, "one"]


class Screen(BaseModel):
    size: Literal['24"', '27"']


def _object(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


_TEXT, _LONG = {"type": "string"}, "settings__" * 7
SCHEMAS = {
    "box": (Box.model_json_schema(), {"größe": 2, "inside": [{"größe": 1, "inside": []}]}),
    "place": (Place.model_json_schema(), {"at": [1.5, 2.5], "day": "2027-01-31", "price": "19.90"}),
    "choice": (Choice.model_json_schema(), {"grade": None, "mixed": 1}),
    "screen": (Screen.model_json_schema(), {"size": '27"'}),
    "odata": (
        _object(**{"$top": {"type": "integer"}, "filter[id]": _TEXT, "filter_id": _TEXT}),
        {"$top": 5, "filter[id]": 'a "b": c', "filter_id": "d"},
    ),
    "zod": (
        _object(**{"user name": _TEXT, _LONG: {"$ref": "#/properties/user%20name"}, "名前": _TEXT}),
        {"user name": "ann", _LONG: "bo", "名前": "c"},
    ),
    "draft7": (
        {"$schema": "http://json-schema.org/draft-07/schema#"}
        | _object(pair={"type": "array", "items": [_TEXT, _TEXT]}),
        {"pair": ["a", "b"]},
    ),
    "either": (
        {"type": "object", "oneOf": [_object(**{"@id": _TEXT}), _object(n=_TEXT)]},
        {"@id": "x"},
    ),
}


def as_a_model_writes(name, sent):
    """The arguments under the names in the schema that was sent."""
    schema, given = SCHEMAS[name]
    aliases = aliases_of(schema)
    assert all(alias in str(sent) for alias in aliases.values())

    def renamed(value):
        if isinstance(value, dict):
            return {aliases.get(key, key): renamed(item) for key, item in value.items()}
        return [*map(renamed, value)] if isinstance(value, list) else value

    return renamed(given)


def mirrors():
    """A tool for each schema, which gives back the arguments that it got."""
    toolset = Toolset("mirrors", partitions=1)
    for name, (schema, _) in SCHEMAS.items():
        toolset.add(
            name=name,
            description="Give back the arguments.",
            schema=schema,
            handler=lambda ctx, arguments: arguments,
            effect="read",
        )
    return toolset
