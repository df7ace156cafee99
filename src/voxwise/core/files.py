"""Writing files so that a crash never leaves half of one, and users' text never becomes a path."""

import hashlib
import re
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\w|lpt\w) *(\..*)?", re.IGNORECASE)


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
    if text and text == _safe(text) and not _WINDOWS_DEVICE.fullmatch(text):
        return text
    return _stand_in(text)


def file_names(texts: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """A `file_name` for each text, such that none collides with another, or with one `taken`, on any system.

    Windows and macOS take `a1` and `A1` for one name.
    """
    names = {text: file_name(text) for text in texts}
    counts = Counter(map(_folded, [*names.values(), *taken]))
    return {text: name if counts[_folded(name)] == 1 else _stand_in(text) for text, name in names.items()}


def _safe(text: str) -> str:
    return re.sub(r"[^\w.+ -]", "_", text)[:60].strip(". ")


def _stand_in(text: str) -> str:
    # A device's name stays one whatever follows its dot.
    safe = _safe(text).replace(".", "_") if _WINDOWS_DEVICE.fullmatch(_safe(text)) else _safe(text)
    return f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
