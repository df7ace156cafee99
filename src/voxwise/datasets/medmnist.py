"""MedMNIST3D (Yang et al., Scientific Data 2023; CC BY 4.0), and any archive of the same form."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from voxwise.core.cohort import SINGLE_PHASE, Case, Cohort, Source
from voxwise.core.errors import InputError
from voxwise.core.progress import track
from voxwise.io.arrays import read_archive

PREFIX = "medmnist:"
ADDRESS = "https://zenodo.org/records/10519652/files/{file}?download=1"


@dataclass(frozen=True)
class Official:
    classes: str
    md5: tuple[str, str]  # at 28 and at 64 voxels


OFFICIAL = {
    "organ": Official(
        "liver kidney-right kidney-left femur-right femur-left bladder heart lung-right lung-left spleen pancreas",
        ("a0c5a1ff56af4f155c46d46fbb45a2fe", "58a2205adf14a9d0a189cb06dc78bf10"),
    ),
    "nodule": Official("benign malignant", ("8755a7e9e05a4d9ce80a24c3e7a256f3", "c47c5b7d457bf6332200d2ea6d64ecd8")),
    "adrenal": Official("normal hyperplasia", ("bbd3c5a5576322bc4cdfea780653b1ce", "17721accfe9fb005146a47d33bc54b2f")),
    "fracture": Official(
        "buckle nondisplaced displaced",
        ("6aa7b0143a6b42da40027a9dda61302f", "f01d7e6316aedf4210da0da5b7437b42"),
    ),
    "vessel": Official("vessel aneurysm", ("b41fd4f7e7e2feedddb201585ecafa1b", "6bb274a8846e1097066dcd64e2c4520f")),
    "synapse": Official(
        "inhibitory excitatory", ("1235b78a3cd6280881dd7850a78eadb6", "43bd14ebf3af9d3dd072446fedc14d5e")
    ),
}


def _files() -> dict[str, tuple[str, str, Official]]:
    """Each set's file stem and checksum, by the name that follows `medmnist:`."""
    return {
        f"{name}{'-64' if large else ''}": (
            f"{name}mnist3d{'_64' if large else ''}",
            official.md5[large],
            official,
        )
        for name, official in OFFICIAL.items()
        for large in (0, 1)
    }


def read_cohort(path: Path, phases: Sequence[str] | None = None) -> Cohort:
    """An official file, known by its checksum, gets its class names."""
    if phases and len(phases) > 1:
        raise InputError(f"{path.name} has one volume a case, but {len(phases)} phases are needed.")
    phase = phases[0] if phases else SINGLE_PHASE
    path = path.resolve()
    splits = read_archive(path)
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    stem, official = next(((stem, known) for stem, checksum, known in _files().values() if checksum == md5), ("", None))
    values = sorted({int(label) for _, labels in splits.values() for label in labels})
    names = dict(enumerate(official.classes.split())) if official else {value: str(value) for value in values}
    cases = [
        Case(
            name=f"{split}-{index}",
            images={phase: Source(path, (("index", str(index)), ("split", split)))},
            patient=f"{split}-{index}" if official else "",
            label=names[int(label)],
            split=split,
        )
        for split, (_, labels) in splits.items()
        for index, label in enumerate(labels)
    ]
    return Cohort(
        path.name,
        (phase,),
        tuple(names.values()),
        tuple(cases),
        arrays=True,
        benchmark=stem,
    )


def download(name: str, cache: Path) -> Path:
    """The file for `medmnist:<name>`, fetched unless the cache holds it with the right checksum."""
    import pooch

    if name not in _files():
        raise InputError(f"There is no {PREFIX}{name}. The sets are {', '.join(_files())}.")
    stem, md5, _ = _files()[name]
    file, folder = f"{stem}.npz", cache / "medmnist"
    address = ADDRESS.format(file=file)

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    with ExitStack() as stack:
        # pooch prints its own progress, so it is quietened for as long as this download lasts.
        pooch.get_logger().addFilter(is_warning)
        stack.callback(pooch.get_logger().removeFilter, is_warning)
        downloader = pooch.HTTPDownloader(progressbar=_Bar(stack, f"Downloading {file}"), timeout=30)
        try:
            return Path(pooch.retrieve(address, f"md5:{md5}", file, folder, downloader=downloader))
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise InputError(
                f"{file} could not be downloaded ({cause}). Fetch {address} and save it as {folder / file}."
            ) from None


class _Bar:
    """Our progress, in the form that pooch asks for."""

    def __init__(self, stack: ExitStack, work: str) -> None:
        self.total, self._bytes, self._percent = 0, 0, 0
        self._start = lambda: stack.enter_context(track(work, 100))

    def update(self, count: int) -> None:
        if not self._bytes:
            self._advance = self._start()
        self._bytes += count
        while self._percent < min(100 * self._bytes // max(self.total, 1), 100):
            self._percent += 1
            self._advance()

    def reset(self) -> None: ...

    def close(self) -> None: ...
