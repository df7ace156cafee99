"""A model's folder: versioned JSON beside safetensors, with no pickle, patient id or path."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch

from voxwise.core.errors import InputError
from voxwise.core.files import atomic, write_text
from voxwise.core.migration import early_files, migrated_model
from voxwise.experts.contract import Arrays, Expert, Stored
from voxwise.experts.early_measurements import EarlyMeasurements
from voxwise.experts.encoder import Encoder
from voxwise.experts.model import Card, Ensemble
from voxwise.experts.network import NetworkExpert
from voxwise.experts.tabular import TableExpert
from voxwise.identity.fingerprint import Fingerprint
from voxwise.identity.overlap import NO_FOLD, LearnedScans

FORMAT = 3
_CARD, _SCANS, _ENCODER = "model.json", "scans.safetensors", "encoder.safetensors"
_KINDS: dict[str, type[Expert]] = {kind.kind: kind for kind in (NetworkExpert, TableExpert, EarlyMeasurements)}


def save_model(model: Ensemble, folder: Path) -> None:
    """A fold's file holds its experts' arrays, each under `<expert>/<number within the fold>/<name>`."""
    described: dict[str, list[dict[str, Any]]] = {name: [] for name in model.experts}
    files = {_SCANS: _write(folder / _SCANS, model.scans.arrays())}
    for fold in range(model.card.folds):
        arrays: Arrays = {}
        for name in model.experts:
            for number, expert in enumerate(model.of_fold(name, fold)):
                stored = expert.stored()
                described[name].append({"kind": expert.kind} | stored.description)
                arrays |= {f"{name}/{number}/{key}": array for key, array in stored.arrays.items()}
        files[_fold_file(fold)] = _write(folder / _fold_file(fold), arrays)
    if model.encoder is not None:
        files[_ENCODER] = _write(folder / _ENCODER, model.encoder.arrays())
    card = {"format": FORMAT} | model.card.model_dump(mode="json") | {"files": files, "experts": described}
    write_text(folder / _CARD, json.dumps(card | {"checksum": _checksum(card)}, indent=1))


def load_model(run: str | Path, device: torch.device) -> Ensemble:
    """From a run's folder, or from its `model` folder wherever that has been moved."""
    file = model_folder(run) / _CARD
    try:
        return _load(file, device)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"{file} is damaged: {str(error).splitlines()[0]}") from None


def model_folder(run: str | Path) -> Path:
    for folder in (Path(run), Path(run) / "model"):
        if (folder / _CARD).is_file():
            return folder
    raise InputError(f"{run} is neither a finished run nor its model folder: it has no {_CARD}.")


def checksum_of(run: str | Path) -> str:
    """Changes whenever the model does."""
    return _checksum(json.loads((model_folder(run) / _CARD).read_bytes()))


def _load(file: Path, device: torch.device) -> Ensemble:
    stored, folder, encoder_arrays = json.loads(file.read_bytes()), file.parent, None
    if stored["format"] > FORMAT:
        raise InputError(f"{file} is in format {stored['format']}, from a newer voxwise. Upgrade to open it.")
    if stored["format"] < FORMAT:
        networks = [_read(folder / name, digest) for name, digest in early_files(stored).items()]
        stored, folds, digests = migrated_model(stored, networks)
        held_out_by = tuple(NO_FOLD if fold is None else fold for fold in digests.values())
        scans = LearnedScans(tuple(Fingerprint((digest,)) for digest in digests), held_out_by)
    else:
        if stored.pop("checksum", None) != _checksum(stored):
            raise InputError(f"{file} is damaged or was edited: its checksum does not fit. Restore the original.")
        files = stored["files"]
        folds = [_read(folder / _fold_file(fold), files[_fold_file(fold)]) for fold in range(stored["folds"])]
        scans = LearnedScans.from_arrays(_read(folder / _SCANS, files[_SCANS]))
        encoder_arrays = _read(folder / _ENCODER, files[_ENCODER]) if _ENCODER in files else None

    card = Card.model_validate(stored)
    experts: dict[str, list[Expert]] = {}
    for name, descriptions in stored["experts"].items():
        for index, description in enumerate(descriptions):
            fold, number = divmod(index, len(descriptions) // card.folds)
            prefix = f"{name}/{number}/"
            arrays = {key.removeprefix(prefix): own for key, own in folds[fold].items() if key.startswith(prefix)}
            expert = _KINDS[description["kind"]].restored(
                Stored(description, arrays), card.inputs, card.task.outputs, device
            )
            experts.setdefault(name, []).append(expert)
    encoder = Encoder.from_arrays(encoder_arrays, card.inputs).to(device) if encoder_arrays else None
    return Ensemble(card, experts, scans, encoder)


def _fold_file(fold: int) -> str:
    return f"fold-{fold}.safetensors"


def _write(file: Path, arrays: Arrays) -> str:
    content = safetensors.numpy.save(arrays)
    with atomic(file) as scratch:
        scratch.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _read(file: Path, digest: str) -> Arrays:
    content = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{file} is missing or damaged: its checksum is not the one in {_CARD}.")
    return safetensors.numpy.load(content)


def _checksum(card: dict[str, Any]) -> str:
    """Of what the file says, so that other line endings or indentation do no harm."""
    return hashlib.sha256(json.dumps(card, sort_keys=True).encode()).hexdigest()
