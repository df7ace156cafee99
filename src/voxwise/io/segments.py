"""Which segments of a file `mask_value` asks for: one, a list, or `all`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core import limits
from voxwise.core.cohort import Mask
from voxwise.core.errors import InputError, some
from voxwise.io.slices import Patch

_ALL = "all"
_NOISE = 0.05  # what arithmetic or scaled storage may have added to a whole number
_OVERSHOOT = 0.4  # how far past 0 and 1 cubic interpolation goes


@dataclass(frozen=True)
class Segment:
    value: float
    name: str = ""  # blank in a file of plain values


def choose(mask: Mask, segments: Sequence[Segment]) -> tuple[list[tuple[str, int]], bool]:
    """The title and index of each segment that is meant, and whether several were asked for.

    The whole text is tried first, so that a name or a number with a comma in it is not taken for a list.
    """
    if not segments:
        raise empty(mask)
    text = mask.value.strip()
    found = _matching(text, segments) if text else list(range(len(segments)))
    several = not found and (text.casefold() == _ALL or "," in text)
    if several:
        found = list(range(len(segments))) if text.casefold() == _ALL else _listed(text, segments)
    if not found or len(found) > (limits.SEGMENTS if several else 1):
        raise _refusal(mask, segments, len(found))
    titles = _titles(segments)
    return [(titles[index], index) for index in found], several


def empty(mask: Mask) -> InputError:
    which = f" in '{mask.value}'" if mask.value else ""
    return InputError(f"the mask {mask.source} is empty{which}. Segment the lesion, or give a point or a box.")


def by_value(mask: Mask, voxels: np.ndarray) -> tuple[list[tuple[str, Patch | None]], bool, tuple[str, ...]]:
    """The chosen values' voxels in a file without named segments, whether several were asked for, and any note."""
    marked = Patch.trimmed(voxels)
    notes: tuple[str, ...] = ()
    if marked is not None and voxels.dtype.kind == "f":
        labels, notes = _as_labels(mask, np.nan_to_num(marked.voxels))
        marked = Patch.trimmed(labels, marked.start)
    if marked is None:
        raise empty(mask)
    values = np.unique(marked.voxels[marked.voxels != 0])
    chosen, several = choose(mask, [Segment(_as_typed(value)) for value in values])
    parts = [(title, Patch.trimmed(marked.voxels == values[index], marked.start)) for title, index in chosen]
    return parts, several, notes


def _as_labels(mask: Mask, voxels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Floating-point voxels as labels, so that picking a value loses none of its voxels."""
    whole = np.rint(voxels)
    if np.abs(voxels - whole).max() <= _NOISE and whole.any():
        return whole, ()
    values = np.unique(voxels[voxels != 0])
    asked = _number(mask.value.strip())
    is_list = "," in mask.value and (values % 1 == 0).any()  # beside whole labels, 1,2 is not 1.2
    fractions = values[values % 1 != 0] if len(values) <= limits.SEGMENTS and not is_list else []
    if len(values) <= 1 or asked in [_as_typed(value) for value in fractions]:
        return voxels, ()  # labels that happen not to be whole numbers
    if values[0] >= -_OVERSHOOT and 0.5 <= values[-1] <= 1 + _OVERSHOOT:
        return (voxels >= 0.5).astype(np.uint8), ("the mask has fractions, so its voxels of 0.5 or more were taken",)
    raise InputError(
        f"the mask {mask.source} has fractional values from {values[0]:.3g} to {values[-1]:.3g}, which are neither "
        "labels nor probabilities that reach 0.5. Resample labels with nearest-neighbour interpolation, "
        "or threshold the map yourself."
    )


def _as_typed(value: float) -> float:
    """Single precision stores 0.1 as 0.10000000149."""
    return float(value) if value % 1 == 0 else float(f"{value:.7g}")


def _matching(text: str, segments: Sequence[Segment]) -> list[int]:
    """By name, else by value."""
    named = [index for index, segment in enumerate(segments) if segment.name.strip().casefold() == text.casefold()]
    number = _number(text)
    return named or [index for index, segment in enumerate(segments) if segment.value == number]


def _listed(text: str, segments: Sequence[Segment]) -> list[int]:
    """Items that the file lacks are passed over, since not every patient has every segment."""
    names = {segment.name.strip().casefold() for segment in segments}
    items, found = text.split(","), set()
    while items:
        longer = (count for count in range(len(items), 1, -1) if ",".join(items[:count]).strip().casefold() in names)
        count = next(longer, 1)
        if item := ",".join(items[:count]).strip():
            found.update(_matching(item, segments))
        items = items[count:]
    return sorted(found)


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", text) else None


def _titles(segments: Sequence[Segment]) -> list[str]:
    """A segment's name, with its number where that name repeats; else its value."""
    uses = Counter(segment.name.casefold() for segment in segments)
    titles = []
    for segment in segments:
        value = f"{segment.value:.15g}"
        repeated = uses[segment.name.casefold()] > 1
        titles.append(f"{segment.name} ({value})" if segment.name and repeated else segment.name or value)
    return titles


def _refusal(mask: Mask, segments: Sequence[Segment], found: int) -> InputError:
    named = any(segment.name for segment in segments)
    if found > limits.SEGMENTS:
        return InputError(
            f"the mask has more than {limits.SEGMENTS} {'segments' if named else 'values'}. Name those of the lesion "
            "with --mask-value; if it is a probability map or was resampled, threshold it first."
        )
    titles = _titles(segments)
    if not named and mask.value and not found:
        return InputError(f"the mask {mask.source} has no lesion of value {mask.value}; it has {some(titles)}.")
    index = min(1, len(segments) - 1)
    example = titles[index] if titles[index] == segments[index].name else f"{segments[index].value:.15g}"
    quoted = example if re.fullmatch(r"[\w.-]+", example) else f'"{example}"'
    picks = f", of which '{mask.value}' picks {found or 'none'}" if mask.value else ""
    listed = f"segments {some(titles, limits.SEGMENTS)}" if named else f"values {some(titles)}"
    return InputError(
        f"the mask has the {listed}{picks}. "
        f"Name the lesion with --mask-value {quoted}, or use them all with --mask-value all."
    )
