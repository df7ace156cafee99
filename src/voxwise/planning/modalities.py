"""What each phase is, and so whether its values have a unit that must be kept."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import cast, get_args

import numpy as np

from voxwise.core.cohort import SHARED
from voxwise.core.errors import InputError, some
from voxwise.core.plan import PhasePlan
from voxwise.core.recipe import Modality, Preparation
from voxwise.data.survey import Sample
from voxwise.io.header import key

# A name's words are its runs of letters and digits. The first pattern that fits one of them counts.
_NAMES: dict[Modality, str] = {
    "adc": r"e?adc\w*",
    "pet": r"pet|pt|suv\w*|fdg|psma|dotatate",
    "other": r"\w*map|ktrans|kep|fa|r?cb[vf]|mtt|pdff|spect",
    "ct": r"(ce|nc|ld|hr|cb)?ct[ap]?\d*|hu",
    "mr": r"mri?|(ce)?t[12](w|wi|c|ce|gd|n|f|fs|star)?|flair|stir|dwi|hbv|b\d{2,4}|dce|swi|tof|cine|dixon|mprage",
}
_CLEAR_MAJORITY = 0.75
_BODY_WIDTH_MM = 150  # a CT this wide has air or fat in it
_SCANNERS_DIFFER = 2.5  # between the brightness of scans, where there is no unit; contrast agents do less
_AIR_HU = -500


def plan_phases(request: Preparation, names: Sequence[str], samples: Sequence[Sample]) -> tuple[PhasePlan, ...]:
    stated = _stated(request.modality, names)
    phases = []
    for name in names:
        own = [sample for sample in samples if sample.phase == name]
        modality = stated.get(name) or stated.get(SHARED) or _modality(name, own)
        intensity = request.intensity or ("zscore" if modality == "mr" else "cohort")
        unit = _unit(own) if intensity == "cohort" and modality != "ct" else 1.0
        phases.append(PhasePlan(name=name, modality=modality, intensity=intensity, unit=unit))
    return tuple(phases)


def _stated(options: list[str], names: Sequence[str]) -> dict[str, Modality]:
    pairs = (option.rpartition("=") for option in options)  # a phase's own name may hold an equals sign
    stated = {key(phase): value.strip().casefold() for phase, _, value in pairs}
    if unknown := set(stated.values()) - set(get_args(Modality)):
        raise InputError(f"There is no modality {some(sorted(unknown))}. Choose from {some(get_args(Modality))}.")
    if unknown := stated.keys() - {SHARED, *names}:
        raise InputError(f"--modality names the phase {some(sorted(unknown))}, but the phases are {some(names)}.")
    return cast(dict[str, Modality], stated)


def _modality(name: str, samples: Sequence[Sample]) -> Modality:
    """From the headers, else the phase's name, else the values."""
    words = re.findall(r"[^\W_]+", name)
    named = next((kind for kind, known in _NAMES.items() if any(re.fullmatch(known, word) for word in words)), None)
    if declared := Counter(sample.values.declared for sample in samples if sample.values.declared):
        ((commonest, count),) = declared.most_common(1)
        if count < _CLEAR_MAJORITY * declared.total():
            return "mr"  # a mixture has no common unit
        # A header calls most quantitative maps plain MR.
        return named if commonest == "mr" and named in ("adc", "other") else cast(Modality, commonest)
    if not samples:
        return named or "other"
    looks_like_ct = np.mean([sample.values.in_hounsfield_units for sample in samples]) >= 0.5
    # `t1` and `t2` may be times, and no MR has air at -1,000.
    if named and not (named == "mr" and looks_like_ct and _median(samples, "low") < _AIR_HU):
        return named
    if looks_like_ct:
        return "ct"
    return "mr" if _has_no_unit(samples) else "other"


def _has_no_unit(samples: Sequence[Sample]) -> bool:
    """Only on evidence, since standardising a scan that has a unit would lose what its values say."""
    if any(sample.values.in_hounsfield_units or sample.two_valued for sample in samples):
        return False
    dim, usual, bright = np.percentile([sample.values.high for sample in samples], [10, 50, 90])
    wide = np.median([sample.width for sample in samples]) > _BODY_WIDTH_MM
    return bool(usual > 50 and (wide or bright > _SCANNERS_DIFFER * dim))  # SUV and most maps stay below 50


def _median(samples: Sequence[Sample], field: str) -> float:
    return float(np.median([getattr(sample.values, field) for sample in samples]))


def _unit(samples: Sequence[Sample]) -> float:
    """1, unless the values are too large or too small for half precision; then a power of ten."""
    size = abs(_median(samples, "high")) if samples else 0
    return 1.0 if size == 0 or 0.1 <= size <= 2000 else 10.0 ** (math.floor(math.log10(size)) - 1)
