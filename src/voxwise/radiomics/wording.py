"""A feature's name and value as a reader would say them."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from voxwise.radiomics.contrasts import WHOLE
from voxwise.radiomics.glossary import describe

_ASIDE = re.compile(r":|, (by|low|high|positive|which|counting|scaled|negated|as \w+( \w+)* (is|are)$|as four)\b")
_CONTRASTS = {
    "log_volume_ratio": "volume ratio",
    "mean_difference": "difference in mean intensity",
    "log_mean_ratio": "ratio of mean intensity",
    "log_sd_ratio": "ratio of the spread of intensity",
    "contrast_difference": "difference in contrast with the surroundings",
}
_TEXTURES = ("glcm_", "glrlm_", "glszm_", "gldm_", "ngtdm_")
_UNITS = {"mm³": "ml", "ml": "ml", "mm²": "mm²", "mm": "mm", "1/mm": "per mm", "bits": "bits"}
_CT_UNITS = {"scan units": "HU", "scan units squared": "HU²", "scan units per mm": "HU per mm"}


@dataclass(frozen=True)
class Wording:
    title: str
    unit: str
    shown: Callable[[float], float] = float  # from the table's value to the one in that unit


def wording(name: str, modalities: Mapping[str, str]) -> Wording:
    """Of `<phase>.<segment>.<feature>`. `modalities` are by phase."""
    place, _, feature = name.rpartition(".")
    # Users name the phases, so a dot or a hyphen alone does not show where one ends.
    places = {f"{later}-{earlier}": (later, earlier) for later in modalities for earlier in modalities}
    known: dict[str, tuple[str, ...]] = places | {phase: (phase,) for phase in modalities}
    start = max((start for start in known if place.startswith(f"{start}.")), key=len)
    phases, segment = known[start], place.removeprefix(f"{start}.")

    meaning, _, stated = describe(name).removesuffix(")").rpartition(" (")
    title = _CONTRASTS.get(feature) or _ASIDE.split(meaning)[0]
    title = f"texture '{title}'" if feature.startswith(_TEXTURES) else title
    parts = segment.split("/") if feature in _CONTRASTS and len(phases) == 1 else [segment]
    where = [" against ".join(phases)] if len(modalities) > 1 else []
    if segment != WHOLE:
        where.append(" against ".join("the whole" if part == WHOLE else f"segment {part}" for part in parts))
    title += f" ({', '.join(where)})" if where else ""

    unit = (_UNITS | (_CT_UNITS if modalities[phases[0]] == "ct" else {})).get(stated, "")
    conversions: dict[str, Callable[[float], float]] = {"mm³": lambda mm3: mm3 / 1000, "natural logarithm": math.exp}
    return Wording(title, unit, conversions.get(stated, float))
