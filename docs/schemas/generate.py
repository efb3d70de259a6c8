"""Write this folder's JSON Schemas and AsyncAPI document. Run it with `make reference`."""

import json
from importlib.metadata import version
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from toolrail.contracts import Call, CatalogEntry, DeadLetter, Notice, Result
from toolrail.contracts.messages import _Sent
from toolrail.infra.kafka.names import Names

MESSAGES = {
    "call": Call,
    "result": Result,
    "notice": Notice,
    "dead-letter": DeadLetter,
    "catalog-entry": CatalogEntry,
}

NAMES = Names("{namespace}")
# For each message: its topic, what a backend does with it, the record's key, and a description.
TOPICS = {
    "call": (
        NAMES.calls("{toolset}"),
        "send",
        "The call's key, or else its id. Partition it by murmur2, as Java's client does.",
        "Calls of one toolset. The catalog has each tool's topic, key and partition count.",
    ),
    "result": (
        NAMES.results,
        "receive",
        "The call's id.",
        "Final results. One can arrive twice, and a call's highest revision wins. A call's "
        "`reply` may name a partition, or a private topic that begins with this name and a dot.",
    ),
    "notice": (
        NAMES.notices,
        "receive",
        "The call's id.",
        "Progress. Best effort, except for `awaiting_approval`.",
    ),
    "dead-letter": (
        NAMES.dead_letters,
        "receive",
        "The call's id.",
        "Dead calls, and records that could not be read.",
    ),
    "catalog-entry": (
        NAMES.catalog,
        "receive",
        "TOOL@VERSION.",
        "The tools on offer. Compacted: a record with no value withdraws a tool.",
    ),
}
PARAMETERS = {
    "namespace": {"description": "TOOLRAIL_NAMESPACE.", "default": "toolrail"},
    "toolset": {"description": "The name of the tool's toolset."},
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


def render_asyncapi():
    channels, operations = {}, {}
    for name, (address, action, key, description) in TOPICS.items():
        message = {
            "title": MESSAGES[name].__name__,
            "payload": {"$ref": f"./{name}.json"},
            "bindings": {"kafka": {"key": {"type": "string", "description": key}}},
        }
        channel = address.rpartition(".")[2]
        channels[channel] = {
            "address": address,
            "description": description,
            "parameters": {n: each for n, each in PARAMETERS.items() if f"{{{n}}}" in address},
            "messages": {name: message},
        }
        operations[f"{action}-{channel}"] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{channel}"},
        }
    operations["send-calls"]["reply"] = {"channel": {"$ref": "#/channels/results"}}
    document = {
        "asyncapi": "3.0.0",
        "info": {
            "title": "toolrail",
            "version": version("toolrail"),
            "description": "toolrail's Kafka topics, as a backend that sends calls sees them.",
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
    }
    return json.dumps(document, indent=2) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("asyncapi.json").write_text(render_asyncapi())
    for name, message in MESSAGES.items():
        Path(__file__).with_name(f"{name}.json").write_text(render(message))
