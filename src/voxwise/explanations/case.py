"""The whole model's account of one case."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.experts.model import Ensemble
from voxwise.explanations.contributions import by_expert
from voxwise.explanations.evidence import Evidence
from voxwise.explanations.methods import Method
from voxwise.explanations.reasons import Reason, reasons
from voxwise.tasks.task import Question


@dataclass(frozen=True)
class Explanation:
    answer: dict[str, Any]  # as `predict` gives it
    question: Question
    effects: dict[str, float]  # what each expert adds
    reasons: list[Reason]
    evidence: Evidence | None  # None for a model with no network

    @property
    def shares(self) -> dict[str, float]:
        """Each expert's share of the decision, negative where it disagrees. Their sizes add up to 1."""
        total = sum(map(abs, self.effects.values())) or 1
        return {name: amount / total for name, amount in self.effects.items()}


def explain_case(model: Ensemble, case: Inputs, fold: int | None, target: str | None, method: Method) -> Explanation:
    """The evidence for the class `target` or, without one, for the model's own answer."""
    blend, networks, row = model.card.blend, model.networks(fold), np.zeros(1, int)
    outputs = {
        name: np.mean([expert.outputs(case, row)[0] for expert in model.of_fold(name, fold)], axis=0)
        for name in model.experts
    }
    blended = blend.combined(outputs)
    question = model.task.question(blended, blend.calibration, target)
    return Explanation(
        dict(model.task.predictions(blended[None], blend.calibration).iloc[0]),
        question,
        by_expert(model, outputs, question.contrast),
        reasons(model, case, fold, question),
        method.evidence(networks, case.crops, question.contrast) if networks else None,
    )
