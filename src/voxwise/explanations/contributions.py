"""What each expert, and each measurement and clinical value, adds to the whole model's answer.

All amounts are in the task's own effects, such as log odds, after the blend's weights and its calibration.
"""

import numpy as np
import pandas as pd

from voxwise.core.crops import Inputs
from voxwise.experts.contract import CLINICAL, MEASUREMENTS
from voxwise.experts.model import Ensemble
from voxwise.experts.tabular import TableExpert

_CASES_AT_ONCE = 64


def by_expert(model: Ensemble, outputs: dict[str, np.ndarray], contrast: np.ndarray) -> dict[str, float]:
    """From one case's outputs by expert: how far each moves the answer from that for an unknown case."""
    blend = model.card.blend
    usual = blend.calibration.usual / sum(blend.weights.values())
    return {name: _scale(model, name) * float((own - usual) @ contrast) for name, own in outputs.items()}


def by_feature(model: Ensemble, inputs: Inputs, fold: int | None, contrasts: np.ndarray) -> pd.DataFrame:
    """A row for each case, with its own contrast, and a column for each (expert, feature)."""
    tables = {}
    for name, experts in _readers(model, fold).items():
        parts = [_contributions(expert, inputs, contrasts) for expert in experts]
        tables[name] = _scale(model, name) * pd.concat(parts).groupby(level=0).sum() / len(parts)
    return pd.concat(tables, axis=1) if tables else pd.DataFrame(index=range(len(inputs)))


def share_below(model: Ensemble, case: Inputs, fold: int | None, reference: int) -> dict[tuple[str, str], float]:
    """For each (expert, feature), the share of the training cases of the class `reference` with a lower value."""
    shares: dict[tuple[str, str], float] = {}
    for name, experts in _readers(model, fold).items():
        folds = [
            pd.DataFrame(own.by_class[reference].share_below(own.values(case)), columns=own.columns) for own in experts
        ]
        shares |= {(name, str(feature)): share for feature, share in pd.concat(folds).mean().items()}
    return shares


def _readers(model: Ensemble, fold: int | None) -> dict[str, list[TableExpert]]:
    """The experts whose features have a meaning that can be put in words."""
    found = {
        name: [expert for expert in model.of_fold(name, fold) if isinstance(expert, TableExpert)]
        for name in (MEASUREMENTS, CLINICAL)
    }
    return {name: experts for name, experts in found.items() if experts}


def _contributions(expert: TableExpert, inputs: Inputs, contrasts: np.ndarray) -> pd.DataFrame:
    values, cuts = expert.values(inputs), range(_CASES_AT_ONCE, len(inputs), _CASES_AT_ONCE)
    amounts = [
        np.einsum("nfo,no->nf", expert.model.contributions(some), own)
        for some, own in zip(np.split(values, cuts), np.split(contrasts, cuts), strict=True)
    ]
    return pd.DataFrame(np.concatenate(amounts), columns=expert.columns)


def _scale(model: Ensemble, expert: str) -> float:
    return model.card.blend.weights[expert] * model.card.blend.calibration.gain
