"""Runs the fenced blocks of a Markdown page, from top to bottom, as a reader would.

A block's first line gives its language, then any options:

    python            Runs, and may use `await`. A page's blocks share their variables.
    python raises     Must raise. The exception's type and text end its output.
    text output       What the Python block before it printed.
    console           Each `$ command` runs, and must print the lines below it, if there are any.
                      It must exit with 0, or with N if it ends in `# exits N`. After a command
                      that ends in `&`, the page goes on once those lines have been printed.
    console retry     Each command is repeated until it passes, for what takes a moment to happen.
    sh                Runs, and every command must succeed.
    json              Must parse. With `schema=call` it must fit docs/schemas/call.json.
    json model        The next turns of the model behind OPENAI_BASE_URL: see scripted_model.py.
    text, mermaid     Not examples.
    ANY file=NAME     Is saved as NAME, and not run.
    ANY skip="WHY"    Is left out.

A page has one bash, so `export`, `cd` and `kill %1` work. Its Python blocks don't see those
changes. Set-up that the reader need not see goes in a block inside `<!--` and `-->`.

In expected output `...` matches any text, even several lines, and all white space is alike. Log
lines (those that begin with a time) count only where the page shows one, and any time matches.
"""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import os
import re
import shlex
import signal
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import jsonschema

SCHEMAS = Path(__file__).parents[2] / "docs" / "schemas"
PATIENCE_SECONDS = 60

_FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_TIME = re.compile(r"^\d\d:\d\d:\d\d ", re.MULTILINE)
_OPTIONS = {"raises", "output", "retry", "schema", "model", "file", "skip"}


@dataclass
class Block:
    line: int
    language: str
    options: dict[str, str]
    text: str


def examples(page):
    """The blocks of a page that there is something to do with."""
    text, blocks = page.read_text(), []
    for fence in _FENCE.finditer(text):
        language, *words = shlex.split(fence[3]) or [""]
        options = dict(word.partition("=")[::2] for word in words)
        if "skip" not in options and (options or language not in ("text", "mermaid")):
            line = text.count("\n", 0, fence.start()) + 1
            blocks.append(Block(line, language, options, textwrap.dedent(fence[4])))
    return blocks


def matches(expected, printed):
    if not _TIME.search(expected):
        printed = "\n".join(line for line in printed.splitlines() if not _TIME.match(line))
    expected, printed = (" ".join(_TIME.sub("", text).split()) for text in (expected, printed))
    pattern = ".*".join(re.escape(part.strip()) for part in expected.split("..."))
    return re.fullmatch(pattern, printed) is not None


class Reader:
    """Follows a page in the current folder, with the current environment.

    `aliases` replace text in what is printed, and `turns` collects those of `json model` blocks.
    """

    def __init__(self, logs, *, aliases=None, turns=None):
        self._logs = logs
        self._aliases = aliases or {}
        self._turns = turns
        self._variables = {"__name__": "__main__"}
        self._printed = ""
        self._commands = 0
        self._background = []

    def __enter__(self):
        self._bash = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            start_new_session=True,
        )
        return self

    def __exit__(self, *exception):
        with self._bash, contextlib.suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)  # and what the page left in the background
        for command, output in self._background:
            print(f"--- {command}\n{output()[-6000:]}")

    def follow(self, page):
        for block in examples(page):
            try:
                self._run(block, page)
            except Exception as error:
                error.add_note(f"in the block at {page}:{block.line}")
                raise

    def _run(self, block, page):
        options = block.options
        assert options.keys() <= _OPTIONS, f"unknown options: {options.keys() - _OPTIONS}"
        match block.language:
            case _ if "file" in options:
                Path(options["file"]).write_text(block.text)
            case "python":
                self._python(block, page)
            case "text" if "output" in options:
                assert matches(block.text, self._printed), f"it printed:\n{self._printed}"
            case "console":
                before, *parts = _COMMAND.split(block.text)
                assert not before, "a console block begins with `$ `"
                for command, expected in zip(parts[::2], parts[1::2], strict=True):
                    self._console(command, expected, retry="retry" in options)
            case "sh":
                trap = "failed=0; trap 'failed=$?' ERR"
                code, output = self._shell(f"{trap}\n{block.text}trap - ERR; (exit $failed)")
                assert code == 0, f"a command exited with {code}:\n{output()}"
            case "json":
                value = json.loads(block.text)
                if name := options.get("schema"):
                    jsonschema.validate(value, json.loads((SCHEMAS / f"{name}.json").read_text()))
                if "model" in options:
                    self._turns.extend(value)
            case _:
                raise AssertionError(f'{block.language!r} can\'t be run: add file= or skip="why"')

    def _python(self, block, page):
        source = "\n" * block.line + block.text  # so that tracebacks name the page's lines
        code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            try:
                if inspect.iscoroutine(started := eval(code, self._variables)):
                    asyncio.run(started)
            except Exception as error:
                if "raises" not in block.options:
                    raise
                print(f"{type(error).__name__}: {error}")
            else:
                assert "raises" not in block.options, "it raised nothing"
        self._printed = self._renamed(out.getvalue())

    def _console(self, command, expected, *, retry):
        exits = re.search(r"# exits (\d+)$", command)
        in_background = command.endswith("&")
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        code, output = self._shell(command)
        if in_background:
            expected = f"...\n{expected}\n..."
            self._background.append((command, output))
        while True:
            over = not retry and not (in_background and self._shell("kill -0 $!")[0] == 0)
            printed = output()
            fits = not expected.strip() or matches(expected, printed)
            if fits and code == (int(exits[1]) if exits else 0):
                return
            if over or time.monotonic() > give_up_at:
                raise AssertionError(f"`{command}` exited with {code}, and printed:\n{printed}")
            time.sleep(0.05)
            if not in_background:
                code, output = self._shell(command)

    def _shell(self, script):
        """Give the exit code, and a function that reads what has been printed by then."""
        self._commands += 1
        log = self._logs / f"command-{self._commands}.log"
        redirect = f"</dev/null >{shlex.quote(str(log))} 2>&1"
        self._bash.stdin.write(f"eval {shlex.quote(script)} {redirect}; echo $?\n")
        code = self._bash.stdout.readline()
        assert code, f"`{script}` ended the shell"
        return int(code), lambda: self._renamed(log.read_text())

    def _renamed(self, text):
        for name, alias in self._aliases.items():
            text = text.replace(name, alias)
        return text
