"""Write the JSON Schemas in this folder from contracts/messages.py. Run it with `make schemas`."""

import json
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from toolrail.contracts import Call, CatalogEntry, DeadLetter, Notice, Result
from toolrail.contracts.messages import _Sent

MESSAGES = {
    "call": Call,
    "result": Result,
    "notice": Notice,
    "dead-letter": DeadLetter,
    "catalog-entry": CatalogEntry,
}


class WireSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def model_schema(self, schema):
        """In a call null stands for an absent field, which pydantic can't see in the types."""
        described = super().model_schema(schema)
        if issubclass(schema["cls"], _Sent):
            for name, field in described["properties"].items():
                if name not in described.get("required", ()):
                    described["properties"][name] = _or_null(field)
        return described


def _or_null(field):
    notes = {name: field[name] for name in ("default", "description") if name in field}
    rules = {name: value for name, value in field.items() if name not in notes}
    members = rules.get("anyOf", [rules])
    if not rules or {"type": "null"} in members:
        return field
    return {"anyOf": [*members, {"type": "null"}], **notes}


def render(message):
    schema = message.model_json_schema(schema_generator=WireSchema)
    return json.dumps({"$schema": WireSchema.schema_dialect, **schema}, indent=2) + "\n"


if __name__ == "__main__":
    for name, message in MESSAGES.items():
        Path(__file__).with_name(f"{name}.json").write_text(render(message))
