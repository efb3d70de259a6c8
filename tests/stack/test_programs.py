"""Finding and fetching programs, and what the stack does without starting any."""

import os
import shutil
import subprocess
import sys

import pytest

from toolrail.infra.errors import ToolrailError
from toolrail.infra.stack import Stack, programs


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_importing_is_cheap():
    code = "import sys, toolrail.infra.stack; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"asyncpg", "rattler", "rich", "filelock"}.isdisjoint(loaded)


def test_a_stack_that_never_ran_creates_nothing(tmp_path):
    stack = Stack(tmp_path / "home")
    assert stack.running() is None
    stack.down()
    stack.kafka.stop()
    stack.postgres.kill()
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(ToolrailError, match="TOOLRAIL_HOME"):
        Stack(tmp_path / "home").up()


def test_clients_and_old_servers_on_path_are_passed_over(tmp_path, monkeypatch):
    script(tmp_path / "client/pg_ctl", "echo 'pg_ctl (PostgreSQL) 16.1'")
    for version in (13, 14, 16):
        script(tmp_path / f"{version}/postgres", f"echo 'postgres (PostgreSQL) {version}.1'")
        script(tmp_path / f"{version}/initdb", "")
    monkeypatch.setenv("PATH", f"{tmp_path}/client:{tmp_path}/13")
    monkeypatch.setattr(programs, "POSTGRES_PLACES", [f"{tmp_path}/1?"])
    assert programs.postgres_binaries(None) == tmp_path / "16"
    assert programs.postgres_binaries(14) == tmp_path / "14"


@pytest.mark.stack
def test_a_half_finished_download_of_kafka_is_done_again(tmp_path, monkeypatch):
    java_home = programs.java_home()
    whole = sorted(path.name for path in programs.broker_jars(java_home).iterdir())
    mvn = shutil.which("mvn") or programs.cache() / "java-17/bin/mvn"
    monkeypatch.setenv("TOOLRAIL_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    # Maven's caller is killed, with one jar half written.
    script(tmp_path / "bin/mvn", "echo half > kafka.jar; kill -KILL $PPID")
    code = "from toolrail.infra.stack.programs import *; broker_jars(java_home())"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert len(list(tmp_path.rglob("kafka.jar"))) == 1

    script(tmp_path / "bin/mvn", "echo half > kafka.jar; echo Connection reset; exit 1")
    with pytest.raises(ToolrailError, match=r"(?s)could not fetch Kafka.*Connection reset"):
        programs.broker_jars(java_home)

    script(tmp_path / "bin/mvn", f'exec "{mvn}" "$@"')
    assert sorted(path.name for path in programs.broker_jars(java_home).iterdir()) == whole
    assert list(tmp_path.rglob("kafka.jar")) == []
