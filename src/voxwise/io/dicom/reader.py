"""A stack of DICOM slices as a scan, placed by each slice's own position."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS, Grid
from voxwise.core.scan import DicomUids, Gap, Scan, Window
from voxwise.io.detached import pair_of
from voxwise.io.dicom.frames import Frame, read_frames
from voxwise.io.dicom.pixels import check_readable, read_pixels
from voxwise.io.dicom.stacks import Stack, choose_series, choose_stack
from voxwise.io.dicom.suv import suv_factor
from voxwise.io.dicom.volumes import normal
from voxwise.io.listing import files_in, is_collection
from voxwise.io.unreadable import reading
from voxwise.io.zips import is_zip

_JITTER = 0.05  # of a step


def open_dicom(source: Source) -> Scan:
    frames = frames_at(source.path)
    if not frames:
        raise InputError(_no_image(source.path))
    series, notes = choose_series(frames, source)
    stack = choose_stack(series, source)
    if len(stack.frames) == 1 and source.path.is_file():
        raise InputError(f"{source.path} is a single slice. Give the folder that holds its series.")
    return stack_scan(replace(stack, notes=notes + stack.notes))


def _no_image(path: Path) -> str:
    if is_zip(path):
        return f"{path} holds no DICOM image. If it holds another format or another archive, unpack it first."
    if is_collection(path):
        return f"{path} holds no DICOM image."
    if pair := pair_of(path):
        return f"{path} has no header. Put {pair[0].name} beside it."
    return f"{path} is not NIfTI, NRRD, MHA, a DICOM image or a zip. If it is another kind of archive, unpack it first."


def frames_at(path: Path) -> list[Frame]:
    """The zips in a folder are opened only if it has no other image, since they are often what it came from."""
    files = files_in(path)
    if not path.is_dir():
        return _frames_in(files)
    files = [file for file in files if not file.is_symlink() or file.exists()]
    return _frames_in([file for file in files if not is_zip(file)]) or _frames_in(list(filter(is_zip, files)))


def _frames_in(files: list[Path]) -> list[Frame]:
    states = []
    for file in files:
        with reading(file):
            state = file.stat()
        states.append((file, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return _frames_of(tuple(states))


@lru_cache(maxsize=4)  # a patient's folder is opened once for each phase that it holds
def _frames_of(files: tuple[tuple[Path, int, int, int], ...]) -> list[Frame]:
    return [frame for file, *_ in files for frame in read_frames(file)]


def stack_scan(stack: Stack) -> Scan:
    """The third axis follows the line through the slices' origins, so a tilted gantry gives a sheared affine.

    Uneven steps are resampled linearly at the finest step.
    """
    frames, first, notes = stack.frames, stack.frames[0], list(stack.notes)
    direction = normal(first)
    offsets = np.array([frame.position for frame in frames]) - first.position
    along = offsets @ direction
    steps = np.diff(along)
    line = offsets[-1] / along[-1] if len(steps) else direction
    if np.abs(offsets - along[:, None] * line).max() > max(0.5 * min(first.pixel_spacing), 0.1):
        raise InputError("its slices are shifted against each other in plane, so it is not one volume")

    step = steps.mean() if len(steps) else first.thickness
    at = np.arange(len(frames), dtype=float)  # for each slice of the scan, a fractional index into `frames`
    if np.abs(along - at * step).max() > max(_JITTER * step, 0.025):
        finest = max(steps[steps < 1.05 * steps.min()].mean(), np.median(steps) / 10)
        count = round(along[-1] / finest) + 1
        limits.check_voxels((*first.size, count), "it")
        step = along[-1] / (count - 1)
        at = np.interp(np.arange(count) * step, along, at)
        at = np.where(np.abs(at - at.round()) < 0.01, at.round(), at)
        notes.append(f"slice steps of {steps.min():.3g} to {steps.max():.3g} mm resampled to {step:.3g} mm")
    limits.check_voxels((*first.size, len(at)), "it")
    for frame in frames:
        check_readable(frame)

    affine = np.eye(4)
    affine[:3, 0] = np.multiply(first.orientation[:3], first.pixel_spacing[1])
    affine[:3, 1] = np.multiply(first.orientation[3:], first.pixel_spacing[0])
    affine[:3, 2], affine[:3, 3] = line * step, first.position

    def read(window: Window) -> np.ndarray:
        wanted = at[window[2]]
        needed, index = np.unique([np.floor(wanted), np.ceil(wanted)], return_inverse=True)
        pixels = read_pixels([frames[int(number)] for number in needed], window[1], window[0])
        if len(needed) == len(wanted) and not (wanted % 1).any():
            return pixels.T
        below, above = pixels[index.reshape(2, -1)]
        return (below + (wanted % 1).astype(np.float32)[:, None, None] * (above - below)).T

    gaps = _gaps(frames, along + direction @ first.position, direction)
    factor, lacking = suv_factor(frames) if first.quantity == "pet" else (None, [])
    return Scan(
        Grid((*first.size, len(at)), LPS_TO_RAS @ affine),
        read,
        modality=first.quantity,
        acquired=min(frame.acquired for frame in frames),
        patient=first.series.patient,
        gaps=gaps,
        uids=DicomUids(first.series.uid, first.series.frame_of_reference, frozenset(frame.uid for frame in frames)),
        slice_origins=np.array([frame.position for frame in frames]) @ LPS_TO_RAS[:3, :3],
        notes=(*notes, *(f"slices are missing {gap}" for gap in gaps), *lacking),
        suv_factor=factor,
    )


def _gaps(frames: list[Frame], along: np.ndarray, direction: np.ndarray) -> tuple[Gap, ...]:
    """Steps that are much longer than those around them. A lasting change of step is a protocol, not a gap."""
    steps, ras = np.diff(along), tuple((LPS_TO_RAS[:3, :3] @ direction).tolist())
    gaps = []
    for index, step in enumerate(steps):
        # The shorter of two steps on each side, so that two gaps in a row do not hide each other.
        sides = [side.min() for side in (steps[max(index - 2, 0) : index], steps[index + 1 : index + 3]) if len(side)]
        covered = (frames[index].thickness + frames[index + 1].thickness) / 2
        # Slices overlap in many protocols, so thickness excuses a long step only where it changes.
        changed = frames[index].thickness != frames[index + 1].thickness and step < 1.1 * covered
        if sides and step > 1.75 * max(sides) and not changed:
            gaps.append(Gap(ras, float(along[index]), float(along[index + 1])))
    return tuple(gaps)
