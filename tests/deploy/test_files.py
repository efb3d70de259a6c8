"""What no validator knows: that the deployment files name things which toolrail has."""

import json
import re

import pytest
import typer
import yaml

from docs.schemas.generate import render_asyncapi
from tests.support.fleet import ROOT
from toolrail.infra.kafka.names import Names
from toolrail.infra.kafka.topics import toolset_topics
from toolrail.infra.settings import WorkerSettings
from toolrail.ops.cli import app
from toolrail.ops.gateway import metrics
from toolrail.ops.gateway.settings import GatewaySettings
from toolrail.ops.relay.relay import RelaySettings

DEPLOY = ROOT / "infra/deploy"
FILES = [
    DEPLOY / "compose.yml",
    *sorted(DEPLOY.glob("kubernetes/*")),
    ROOT / "docs/guides/deploy.md",
]


def command_lines():
    for service in yaml.safe_load(FILES[0].read_text())["services"].values():
        if "build" in service:
            yield service["command"]
    for file in DEPLOY.glob("kubernetes/*"):
        yield from map(yaml.safe_load, re.findall(r"args: (.*)", file.read_text()))


@pytest.mark.parametrize("words", list(command_lines()), ids=" ".join)
def test_a_containers_command_parses(words):
    name, *rest = words
    command = typer.main.get_command(app).commands[name]
    assert command.make_context(name, rest).args == []


def test_settings_and_metrics_exist():
    known = {
        *WorkerSettings.model_fields,
        *GatewaySettings.model_fields,
        *RelaySettings.model_fields,
    }
    text = "".join(file.read_text() for file in FILES)
    assert {name.lower() for name in re.findall(r"TOOLRAIL_(\w+)", text)} <= known
    (scaled_on,) = re.findall(r"toolrail_\w+", (DEPLOY / "kubernetes/autoscaler.yml").read_text())
    assert scaled_on in {name for name, _ in metrics._GAUGES.values()}


def test_the_asyncapi_document_is_current_and_has_every_topic_of_a_backend():
    text = (ROOT / "docs/schemas/asyncapi.json").read_text()
    assert text == render_asyncapi(), "run `make reference`"
    topics = toolset_topics(Names("{namespace}"), "{toolset}", 1, 1)
    addresses = {channel["address"] for channel in json.loads(text)["channels"].values()}
    assert addresses == {topic.name for topic in topics if not topic.name.endswith(".marks")}
