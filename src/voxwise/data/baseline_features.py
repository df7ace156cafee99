"""The baseline's inputs: lesion size, and each phase's mean intensity."""

import numpy as np

from voxwise.data.audit import Audit


def baseline_features(checked: Audit, region: str) -> np.ndarray:
    """(N, F), with NaN for an absent phase. Means are in the mask or, without one, in a sphere at the centre."""
    rows = []
    for facts in checked.facts:
        row: list[float | None] = []
        if region != "none":
            row.append(facts.log_volume if region == "mask" else sum(facts.log_edges))
        for phase in checked.plan.phases:
            if (own := facts.phases.get(phase.name)) is None:
                row.append(np.nan)
                continue
            mean = own.mean if region == "mask" else own.centre_mean
            # MR has no units, so a lesion's mean is taken against its surroundings.
            relative = phase.modality == "mr" and checked.plan.region == "lesion"
            row.append((mean - own.level) / own.spread if relative else mean)
        rows.append(row)
    return np.array(rows, float)
