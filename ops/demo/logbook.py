"""The folder through which the demo and its workers tell each other things."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

FOLDER_VARIABLE = "TOOLRAIL_DEMO_FOLDER"


@dataclass(frozen=True)
class Attempt:
    """As measured in a worker. Times are on the machine's monotonic clock."""

    call_id: str
    worker: int
    start: float
    end: float
    ok: bool


class Logbook:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.mail_is_mended = folder / "mail-is-mended"

    def add(self, attempt: Attempt) -> None:
        with (self.folder / f"{attempt.worker}.jsonl").open("a") as file:
            print(json.dumps(asdict(attempt)), file=file)

    def attempts(self) -> list[Attempt]:
        files = self.folder.glob("*.jsonl")
        lines = (line for file in files for line in file.read_text().splitlines())
        return sorted((Attempt(**json.loads(line)) for line in lines), key=lambda each: each.start)
