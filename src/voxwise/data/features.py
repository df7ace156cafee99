"""The baseline's inputs: lesion size, and each phase's mean intensity."""

import numpy as np

from voxwise.data.audit import Audit


def baseline_features(checked: Audit, region: str) -> np.ndarray:
    """(N, F), with NaN for an absent phase. Means are in the mask or, without one, in a sphere at the centre."""
    # MR has no units, so a lesion's mean is taken against its surroundings.
    relative = checked.recipe.modality == "mr" and checked.recipe.region == "lesion"
    rows = []
    for facts in checked.facts:
        means = {}
        for name, phase in facts.phases.items():
            mean = phase.mean if region == "mask" else phase.centre_mean
            means[name] = (mean - phase.level) / phase.spread if relative else mean
        size = {"mask": facts.sizes[3:], "box": [sum(facts.sizes[:3])]}.get(region, [])
        rows.append([*size, *(means.get(name, np.nan) for name in checked.recipe.phases or ())])
    return np.array(rows)
