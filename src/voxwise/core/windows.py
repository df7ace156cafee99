"""The grey windows in which CT is shown."""

import math
from collections.abc import Iterable

import numpy as np

from voxwise.core.errors import InputError, some

GreyWindow = tuple[float, float]  # the values shown as black and as white

# Level and width in HU.
PRESETS = {"soft-tissue": (40, 400), "lung": (-600, 1500), "liver": (60, 160), "brain": (40, 80), "bone": (400, 1800)}
_LUNG_HU, _BONE_HU = (-920, -500), (200, math.inf)


def ct_window(setting: str | tuple[float, float]) -> GreyWindow:
    """From a preset's name, or a level and a width."""
    text = setting if isinstance(setting, str) else " ".join(map(str, setting))
    try:
        named = PRESETS.get("-".join(text.casefold().replace("_", " ").split()))
        level, width = named or map(float, text.replace(",", " ").replace("/", " ").split())
    except ValueError:
        level = width = math.nan
    if not (math.isfinite(level) and 0 < width < math.inf):
        raise InputError(
            f"--window {text} is neither a level and a width in HU, as 40,400, nor one of {some(PRESETS)}."
        )
    return level - width / 2, level + width / 2


def fitting_preset(hounsfield: np.ndarray) -> str:
    """The preset that suits what lies at and around a lesion."""
    known = hounsfield[~np.isnan(hounsfield)]
    for name, (low, high), share in (("lung", _LUNG_HU, 0.15), ("bone", _BONE_HU, 0.5)):
        if ((known > low) & (known < high)).sum() > share * known.size:
            return name
    return "soft-tissue"


def commonest(presets: Iterable[str]) -> str:
    """Blank where there are none."""
    votes = list(presets)
    return max(sorted(set(votes)), key=votes.count, default="")
