"""llama.cpp and the model, fetched once into toolrail's cache."""

import subprocess
import sys
from pathlib import Path

from toolrail.infra.stack.files import locked, staged
from toolrail.infra.stack.programs import _fetch, cache

MODEL = "SmolLM2-360M-Instruct"


def llama_server():
    return _fetch("llama.cpp", "llama.cpp * cpu*") / "llama-server"


def weights():
    file = cache() / MODEL / "model.gguf"
    with locked(cache()):
        if not file.exists():
            uv, script = (
                Path(sys.executable).with_name("uv"),
                Path(__file__).with_name("convert.py"),
            )
            with staged(file.parent) as draft:
                convert = [uv, "run", "--quiet", "--script", script]
                subprocess.run([*convert, f"HuggingFaceTB/{MODEL}", draft / file.name], check=True)
    return file
