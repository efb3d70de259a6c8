import os
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import TOOLRAIL, until

TOOL = '''
from toolrail.tools import Toolset

kit = Toolset("kit", partitions=1)


@kit.read
def greet() -> str:
    """Greet."""
    return %s
'''


def run(*words, cwd, **env):
    return subprocess.run(words, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def test_init_writes_clean_files_and_overwrites_none(tmp_path):
    folder = tmp_path / "new"
    assert run(*TOOLRAIL, "init", "new", cwd=tmp_path).returncode == 0
    assert run(*TOOLRAIL, "tools", "check", "orders:orders", cwd=folder).returncode == 0
    assert run(sys.executable, "-m", "ruff", "check", "--select=E9,F", cwd=folder).returncode == 0
    (folder / "orders.py").unlink()
    (folder / "test_orders.py").write_text("mine")
    again = run(*TOOLRAIL, "init", cwd=folder)
    assert (again.returncode, "test_orders.py exists" in again.stderr) == (1, True)
    assert [(file.name, file.read_text()) for file in folder.glob("*.py")] == [
        ("test_orders.py", "mine")
    ]


async def test_a_worker_reloads_and_outlasts_a_syntax_error(fleet, tmp_path):
    source = tmp_path / "kit.py"
    source.write_text(TOOL % '"hello"')
    worker = await fleet.worker("kit:kit", "--reload", cwd=tmp_path)
    client = await fleet.client()
    assert (await client.call("greet")).output == "hello"
    source.write_text(TOOL % "(")
    await worker.logged("starts again when a file changes")
    source.write_text(TOOL % '"good day"')
    await until(lambda: worker.log.count("ready:") == 2)
    assert (await client.call("greet")).output == "good day"
    assert await worker.stop() == 0


def test_bash_completes_commands_flags_and_toolsets(tmp_path):
    (tmp_path / "kit.py").write_text(TOOL % "never run(")
    script = """
        eval "$(toolrail --show-completion)"
        for line in "dl" "dlq rep" "worker --rel" "worker k"; do
            COMP_WORDS=(toolrail $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _toolrail_completion toolrail; echo "${COMPREPLY[@]}"
        done"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = run("bash", "-c", script, cwd=tmp_path, PATH=path)
    assert ran.stdout.split() == ["dlq", "replay", "--reload", "kit:kit"], ran.stderr
