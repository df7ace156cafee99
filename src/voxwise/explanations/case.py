"""The whole model's account of one case."""

from dataclasses import dataclass

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.experts.model import Ensemble
from voxwise.explanations.contributions import against_rival, by_expert
from voxwise.explanations.evidence import Evidence
from voxwise.explanations.methods import Method
from voxwise.explanations.reasons import Reason, reasons


@dataclass(frozen=True)
class Explanation:
    explained: int
    rival: int  # the likeliest other class; all evidence is for `explained` against it
    log_odds: dict[str, float]  # what each expert adds
    reasons: list[Reason]
    evidence: Evidence | None  # None for a model with no network

    @property
    def shares(self) -> dict[str, float]:
        """Each expert's share of the decision, negative where it disagrees. Their sizes add up to 1."""
        total = sum(map(abs, self.log_odds.values())) or 1
        return {name: amount / total for name, amount in self.log_odds.items()}


def explain_case(
    model: Ensemble, case: Inputs, fold: int | None, probabilities: np.ndarray, explained: int, method: Method
) -> Explanation:
    contrast, row = against_rival(probabilities, explained), np.zeros(1, int)
    outputs = {
        name: np.mean([expert.outputs(case, row)[0] for expert in model.of_fold(name, fold)], axis=0)
        for name in model.experts
    }
    networks = model.networks(fold)
    return Explanation(
        explained,
        int(contrast.argmin()),
        by_expert(model, outputs, contrast),
        reasons(model, case, fold, contrast),
        method.evidence(networks, case.crops, contrast) if networks else None,
    )
