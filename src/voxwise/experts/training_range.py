"""What the training cases were like, so that a case unlike them can be flagged."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from voxwise.core.errors import some
from voxwise.core.facts import Facts
from voxwise.core.plan import InputPlan

_FAR = 1.5  # times the largest lesion, or below the smallest


class TrainingRange(BaseModel):
    modalities: dict[str, list[str]]  # what each phase's scans looked like
    diameters: tuple[float, float] | None  # in mm, where regions had a size
    levels: dict[str, tuple[float, float]]  # a crop's mean intensity, for the phases that have a unit
    segments: dict[str, list[str]] = {}  # those that every training case had, in each phase

    @classmethod
    def of(cls, cases: Sequence[Facts], measurements: pd.DataFrame, plan: InputPlan) -> Self:
        modalities, levels, segments = {}, {}, {}
        for phase in plan.phases:
            having = [phase.name in facts.phases for facts in cases]
            if scans := [facts.phases[phase.name] for facts in cases if phase.name in facts.phases]:
                votes = Counter(scan.values.likely_modality for scan in scans)
                modalities[phase.name] = sorted(name for name, count in votes.items() if count >= 0.05 * len(scans))
                complete = measurements.columns[measurements[having].notna().all()]
                segments[phase.name] = sorted(_segments(complete, phase.name) - {"lesion"})
                if phase.intensity in ("cohort", "fixed"):
                    slack, means = 2 * float(np.median([scan.spread for scan in scans])), [scan.level for scan in scans]
                    levels[phase.name] = min(means) - slack, max(means) + slack
        diameters = [facts.diameter for facts in cases if facts.diameter]
        extremes = (round(min(diameters), 1), round(max(diameters), 1)) if diameters else None
        return cls(modalities=modalities, diameters=extremes, levels=levels, segments=segments)

    def doubts(self, facts: Facts, measured: Collection[str]) -> list[str]:
        """None for a case like the training cases. `measured` are the names of its measurements."""
        found = []
        for name, phase in facts.phases.items():
            scan = f"the {name} scan" if len(facts.phases) > 1 else "the scan"
            modality, known = phase.values.likely_modality, self.modalities.get(name, [])
            low, high = self.levels.get(name, (-np.inf, np.inf))
            if {modality, *known} == {"ct", "mr"} and modality not in known:
                found.append(f"{scan} looks like {modality.upper()}, and training had {known[0].upper()}")
            elif not low <= phase.level <= high:
                found.append(f"{scan} has a mean intensity of {phase.level:.4g}, far from any in training")
            if absent := sorted(set(self.segments.get(name, [])) - _segments(measured, name)):
                found.append(f"{scan} lacks the segments {some(absent)}, which --mask-value picked in training")
        if self.diameters and facts.diameter:
            least, most = self.diameters
            if not least / _FAR <= facts.diameter <= most * _FAR:
                found.append(f"the lesion measures {facts.diameter:.0f} mm, and training had {least:.0f} to {most:.0f}")
        return found


def _segments(names: Collection[str], phase: str) -> set[str]:
    own = (name.removeprefix(f"{phase}.") for name in names if name.startswith(f"{phase}."))
    return {name.removesuffix(".volume") for name in own if name.endswith(".volume")}
