"""A trained model, and its folder: versioned JSON beside safetensors, with no pickle, patient id or path."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError

from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.core.files import atomic, write_text
from voxwise.core.recipe import Architecture, Preparation
from voxwise.evaluation.baseline import Baseline
from voxwise.evaluation.calibration import Calibration
from voxwise.identity.fingerprint import Fingerprint
from voxwise.identity.overlap import NO_FOLD, LearnedScans
from voxwise.inference.device import place
from voxwise.inference.familiar import Familiar
from voxwise.inference.member import Member

FORMAT = 3
_SCANS = "scans.safetensors"


class Card(BaseModel):
    """`model.json`: everything but the weights."""

    format: int = FORMAT
    voxwise: str
    classes: tuple[str, ...]
    architecture: Architecture
    preparation: Preparation
    calibration: Calibration
    baseline: Baseline
    baseline_calibration: Calibration
    familiar: Familiar
    synthetic: bool = False
    repeats: int = Field(ge=1)  # the members of each fold; they follow one another
    mirrors: list[Annotated[str, Field(pattern="^d?h?w?$")]] = []  # for each member, the axes of its mirrored views
    weights: list[str] = []  # each member's SHA-256
    scans: str = ""  # the SHA-256 of the file of fingerprints


@dataclass(frozen=True)
class Ensemble:
    card: Card
    members: list[Member]
    scans: LearnedScans = field(default_factory=LearnedScans)

    def logits(self, crops: Crops, rows: np.ndarray) -> np.ndarray:
        """(N, members, classes). The model's own are their mean."""
        return np.stack([member.logits(crops, rows) for member in self.members], axis=1)

    def held_out(self, folds: set[int]) -> list[Member]:
        """The members of the first of these folds; all, if there is none."""
        fold, repeats = min(folds - {NO_FOLD}, default=None), self.card.repeats
        return self.members if fold is None else self.members[fold * repeats : (fold + 1) * repeats]

    def save(self, folder: Path) -> None:
        digests = []
        for index, member in enumerate(self.members):
            tensors = {name: tensor.cpu().contiguous() for name, tensor in member.state_dict().items()}
            digests.append(_write(folder / f"fold-{index}.safetensors", safetensors.torch.save(tensors)))
        card = self.card.model_dump(mode="json") | {
            "format": FORMAT,
            "weights": digests,
            "mirrors": [member.mirrors for member in self.members],
            "scans": _write(folder / _SCANS, safetensors.numpy.save(self.scans.arrays())),
        }
        write_text(folder / "model.json", json.dumps(card | {"checksum": _checksum(card)}, indent=1))

    @classmethod
    def load(cls, run: str | Path, device: torch.device) -> Self:
        """From a run's folder, or from its `model` folder wherever that has been moved."""
        folder = model_folder(run)
        card, scans = read_card(folder)
        members = []
        for index, digest in enumerate(card.weights):
            file = folder / f"fold-{index}.safetensors"
            stored = _read(file, digest)
            with torch.random.fork_rng([]):  # building a network draws weights; the caller's seed is not ours
                member = Member(card.architecture, card.preparation, len(card.classes), card.mirrors[index])
            try:
                member.load_state_dict(safetensors.torch.load(stored))
            except RuntimeError:
                raise InputError(f"{file} does not fit the network that model.json describes.") from None
            place(member, device)
            members.append(member.eval())
        return cls(card, members, scans)


def _write(file: Path, content: bytes) -> str:
    with atomic(file) as scratch:
        scratch.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _read(file: Path, digest: str) -> bytes:
    content = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{file} is missing or damaged: its checksum is not the one in model.json.")
    return content


def _checksum(card: dict[str, Any]) -> str:
    """Of what the file says, so that other line endings or indentation do no harm."""
    return hashlib.sha256(json.dumps(card, sort_keys=True).encode()).hexdigest()


def model_folder(run: str | Path) -> Path:
    for folder in (Path(run), Path(run) / "model"):
        if (folder / "model.json").is_file():
            return folder
    raise InputError(f"{run} is neither a finished run nor its model folder: it has no model.json.")


def read_card(folder: Path) -> tuple[Card, LearnedScans]:
    file = folder / "model.json"
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{file} is in format {stored['format']}, from a newer voxwise. Upgrade to open it.")
        if stored["format"] < FORMAT:
            digests = stored.pop("scans", {})
            folds = tuple(NO_FOLD if fold is None else fold for fold in digests.values())
            scans = LearnedScans(tuple(Fingerprint((digest,)) for digest in digests), folds)
        elif stored.pop("checksum", None) != _checksum(stored):
            raise InputError(f"{file} is damaged or was edited: its checksum does not fit. Restore the original.")
        else:
            scans = LearnedScans.from_arrays(safetensors.numpy.load(_read(folder / _SCANS, stored["scans"])))
        card = Card.model_validate(_from_format_1(stored) if stored["format"] == 1 else stored)
    except (ValueError, KeyError, TypeError, AttributeError, ValidationError) as error:
        raise InputError(f"{file} is damaged: {str(error).splitlines()[0]}") from None
    settings = card.preparation
    described = settings.phases and settings.shape and settings.crop_shape and settings.measurements
    sized = settings.intensity and (settings.spacing or settings.crop == "box")
    if not (described and sized and 0 < len(card.weights) == len(card.mirrors)):
        raise InputError(f"{file} is damaged: its weights or its input are not described.")
    return card, scans


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """It had one member a fold and no mirrored views, and its `auto` was the network that is now `resnet8`."""
    architecture = stored["architecture"] | {"model": stored["architecture"]["model"].replace("auto", "resnet8")}
    return stored | {"format": 2, "architecture": architecture, "repeats": 1, "mirrors": [""] * len(stored["weights"])}
