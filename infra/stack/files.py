"""Files that two processes can share, and that a crash never leaves half written."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import ToolrailError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` if need be, and keep other threads and processes out of it."""
    from filelock import FileLock  # Slow to import, and only needed to change something.

    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / "lock"))
        except OSError as error:
            raise ToolrailError(
                f"Cannot write in {folder}: {error.strerror}. "
                "Set TOOLRAIL_HOME and TOOLRAIL_CACHE to folders that you own."
            ) from error
        yield


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """An empty folder that becomes `target` if the block succeeds. Call it under a lock."""
    prefix = f"{target.name}.partial-"
    for abandoned in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A new name each time, since a program from an interrupted run may still be writing.
    draft = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        yield draft
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_private(path: Path, text: str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)
