"""`toolrail eval` on the cases that the project ships."""

import subprocess
import sys
import tempfile
from pathlib import Path

from toolrail.ops.measure.cases import read_cases

from .downloads import MODEL

CASES = Path(__file__).parents[2] / "examples/eval/cases.jsonl"
CASE_SECONDS = 1800  # a busy CPU writes only a few tokens a second


def score(every):
    """Print the report as JSON, and say whether there is one. No score is too low."""
    cases = read_cases(CASES.read_bytes())
    chosen = cases[::every]
    print(f"Scoring {len(chosen)} of {len(cases)} cases.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, CASES.name)
        file.write_bytes("\n".join(case.model_dump_json() for case in chosen).encode())
        command = [sys.executable, "-P", "-m", "toolrail.ops", "eval", file, "--json"]
        command += ["--model", f"openai-chat:{MODEL}", "--seconds", str(CASE_SECONDS)]
        return subprocess.run(command).returncode == 0
