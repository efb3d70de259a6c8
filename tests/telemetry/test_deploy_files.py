"""The alert rules, the dashboard and the docs, against a worker, a gateway and Prometheus."""

import asyncio
import contextlib
import json
import re
import shutil
from urllib.parse import urlencode

import httpx
import pytest
import yaml

from tests.support.fleet import ROOT, TOOLRAIL, until
from tests.support.metrics import Samples, get
from toolrail.infra.stack.ports import free_ports
from toolrail.infra.stack.programs import _fetch

DEPLOY = ROOT / "infra" / "deploy"
METRIC = re.compile(r"\btoolrail_[a-z_]+\b")


@contextlib.asynccontextmanager
async def running(*command, port, path, env=None):
    """A server, once it answers."""
    process = await asyncio.create_subprocess_exec(*command, env=env)

    def answers():
        assert process.returncode is None
        with contextlib.suppress(httpx.TransportError):
            return get(port, path).is_success

    try:
        await until(answers)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@pytest.fixture
async def exporters(fleet, tools, own):
    """The ports of a worker, a gateway and a relay, and a function that makes a dead letter."""

    @tools.write(key=None)
    async def fail() -> None:
        """Fails."""
        raise OSError

    worker, gateway, metrics, relay = free_ports(4)
    await fleet.serve(tools, metrics_port=worker)
    client = await fleet.client()
    await client.call("fail")
    await own.relay(metrics_port=relay)
    await until(lambda: "state=" in get(relay, "/metrics").text)
    serve = *TOOLRAIL, "serve", f"--port={gateway}", f"--metrics-port={metrics}"
    async with running(*serve, port=gateway, path="/healthz", env=fleet.env()):
        get(gateway, "/v1/tools")
        yield (worker, metrics, relay), lambda: client.call("fail")


async def test_every_metric_that_is_named_is_exported(exporters):
    ports, _ = exporters
    exported = {s.name for port in ports for s in Samples(get(port, "/metrics").text).all}
    named = {
        (path.name, name)
        for path in DEPLOY.rglob("*")
        if path.is_file()
        for name in METRIC.findall(path.read_text())
    }
    assert {"alerts.yml", "grafana.json"} <= {file for file, _ in named}
    assert not {(file, name) for file, name in named if name not in exported}
    families = {
        re.sub("_(bucket|count|sum)$", "", name)
        for name in exported
        if METRIC.match(name) and not name.endswith("_created")
    }
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"^\| `(toolrail_\w+)`", page, re.MULTILINE)) == families


async def test_prometheus_raises_the_right_alerts_and_fills_every_panel(exporters, tmp_path):
    ports, fail = exporters
    targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [{"job_name": "toolrail", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    (port,) = free_ports(1)
    command = (
        shutil.which("prometheus") or _fetch("prometheus", "prometheus") / "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    empty = [target["expr"] for panel in panels for target in panel["targets"]]

    def ask(path):
        return get(port, f"/api/v1/{path}").raise_for_status().json()["data"]

    def has_data(query):
        query = query.replace("$__rate_interval", "1m").replace("$toolset", "kit")
        return ask(f"query?{urlencode({'query': query})}")["result"]

    async def all_are_filled():
        await fail()
        while empty and has_data(empty[-1]):
            empty.pop()
        return not empty

    def alerts():
        return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

    async with running(*command, port=port, path="/-/ready"):
        await until(all_are_filled)
        await until(lambda: alerts() == {"ToolrailDeadLetters", "ToolrailToolFails"})
        assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
