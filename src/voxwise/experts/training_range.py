"""What the training cases were like, so that a case unlike them can be flagged."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from voxwise.core.errors import some
from voxwise.core.facts import Facts
from voxwise.core.plan import InputPlan
from voxwise.core.windows import commonest

_FAR = 1.5  # times the largest lesion, or below the smallest


class TrainingRange(BaseModel):
    modalities: dict[str, list[str]]  # what each phase's scans looked like
    diameters: tuple[float, float] | None  # in mm, where regions had a size
    levels: dict[str, tuple[float, float]]  # a crop's mean intensity, for the phases that have a unit
    segments: dict[str, list[str]] = {}  # those that every training case had, in each phase
    ct_window: str = ""  # the preset that suited most of their CT

    @classmethod
    def of(cls, cases: Sequence[Facts], plan: InputPlan) -> Self:
        modalities, levels, segments = {}, {}, {}
        for phase in plan.phases:
            if scans := [facts.phases[phase.name] for facts in cases if phase.name in facts.phases]:
                votes = Counter(scan.values.likely_modality for scan in scans)
                modalities[phase.name] = sorted(name for name, count in votes.items() if count >= 0.05 * len(scans))
                segments[phase.name] = sorted(set.intersection(*(set(scan.segments) for scan in scans)))
                if phase.intensity in ("cohort", "fixed"):
                    slack, means = 2 * float(np.median([scan.spread for scan in scans])), [scan.level for scan in scans]
                    levels[phase.name] = min(means) - slack, max(means) + slack
        diameters = [facts.diameter for facts in cases if facts.diameter]
        extremes = (round(min(diameters), 1), round(max(diameters), 1)) if diameters else None
        window = commonest(preset for facts in cases for preset in ct_presets(facts, plan))
        return cls(modalities=modalities, diameters=extremes, levels=levels, segments=segments, ct_window=window)

    def doubts(self, facts: Facts) -> list[str]:
        """None for a case like the training cases."""
        found = []
        for name, phase in facts.phases.items():
            scan = f"the {name} scan" if len(facts.phases) > 1 else "the scan"
            modality, known = phase.values.likely_modality, self.modalities.get(name, [])
            low, high = self.levels.get(name, (-np.inf, np.inf))
            if {modality, *known} == {"ct", "mr"} and modality not in known:
                found.append(f"{scan} looks like {modality.upper()}, and training had {known[0].upper()}")
            elif not low <= phase.level <= high:
                found.append(f"{scan} has a mean intensity of {phase.level:.4g}, far from any in training")
            if absent := sorted(set(self.segments.get(name, [])) - set(phase.segments)):
                found.append(f"{scan} lacks the segments {some(absent)}, which --mask-value picked in training")
        if self.diameters and facts.diameter:
            least, most = self.diameters
            if not least / _FAR <= facts.diameter <= most * _FAR:
                found.append(f"the lesion measures {facts.diameter:.0f} mm, and training had {least:.0f} to {most:.0f}")
        return found


def ct_presets(facts: Facts, plan: InputPlan) -> list[str]:
    """The grey window that suits each of a case's CT phases."""
    return [facts.phases[own.name].window for own in plan.phases if own.modality == "ct" and own.name in facts.phases]
