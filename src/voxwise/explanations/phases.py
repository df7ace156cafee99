"""What each phase contributes to the whole model's answer."""

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.experts.model import Ensemble


def outputs_without_each_phase(model: Ensemble, case: Inputs, fold: int | None) -> np.ndarray:
    """The blend's (1 + P, outputs): with all phases, then with each hidden. NaN where that is absent or alone."""
    present = case.crops.present
    subsets = present & ~np.eye(len(case.phases) + 1, len(case.phases), -1, dtype=bool)
    possible = np.append(True, present[0] & (present.sum() > 1))
    outputs = {
        name: np.mean(
            [expert.outputs_by_phases(case, subsets[possible]) for expert in model.of_fold(name, fold)], axis=0
        )
        for name in model.experts
    }
    blended = np.full((len(subsets), model.task.outputs), np.nan)
    blended[possible] = model.card.blend.combined(outputs)
    return blended


def apsm_weights(model: Ensemble, case: Inputs, fold: int | None) -> np.ndarray | None:
    """The networks' mean weight for each phase; None without a network that has APSM."""
    weights = [own for network in model.networks(fold) if (own := network.phase_weights(case.crops)) is not None]
    return np.mean(weights, axis=0) if weights else None
