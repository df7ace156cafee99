"""What the training cases were like, so that a case unlike them can be flagged."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from voxwise.core.facts import Facts

_FAR = 1.5  # times the largest lesion, or below the smallest


class Familiar(BaseModel):
    modalities: list[str]
    diameters: tuple[float, float] | None  # in mm, where regions had a size
    levels: tuple[float, float] | None  # a crop's mean intensity, where intensities have a unit

    @classmethod
    def of(cls, cases: Sequence[Facts], shared_scale: bool) -> Self:
        phases = [phase for facts in cases for phase in facts.phases.values()]
        votes = Counter(phase.modality for phase in phases)
        diameters = [facts.diameter for facts in cases if facts.diameter]
        levels, slack = [phase.level for phase in phases], 2 * float(np.median([phase.spread for phase in phases]))
        return cls(
            modalities=sorted(name for name, count in votes.items() if count >= 0.05 * len(phases)),
            diameters=(round(min(diameters), 1), round(max(diameters), 1)) if diameters else None,
            levels=(min(levels) - slack, max(levels) + slack) if shared_scale else None,
        )

    def doubts(self, facts: Facts) -> str:
        """Blank for a case like the training cases."""
        found = []
        for name, phase in facts.phases.items():
            scan = f"the {name} scan" if len(facts.phases) > 1 else "the scan"
            if {phase.modality, *self.modalities} == {"ct", "mr"} and phase.modality not in self.modalities:
                found.append(
                    f"{scan} looks like {phase.modality.upper()}, and training had {self.modalities[0].upper()}"
                )
            elif self.levels and not self.levels[0] <= phase.level <= self.levels[1]:
                found.append(f"{scan} has a mean intensity of {phase.level:.0f}, far from any in training")
        if (
            self.diameters
            and facts.diameter
            and not self.diameters[0] / _FAR <= facts.diameter <= self.diameters[1] * _FAR
        ):
            found.append(
                "the lesion measures {:.0f} mm, and training had {:.0f} to {:.0f}".format(
                    facts.diameter, *self.diameters
                )
            )
        return "; ".join(found)
