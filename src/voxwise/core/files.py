"""Writing files so that a crash never leaves half of one, and users' text never becomes a path."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which replaces `path` only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The ending is kept because writers choose their format by it.
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def file_name(text: str) -> str:
    """`text` itself where it is a safe name on every system; otherwise a safe stand-in, unique to it."""
    safe = re.sub(r"[^\w.+ -]", "_", text)[:60].strip(". ")
    if safe == text and text:
        return text
    return f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
