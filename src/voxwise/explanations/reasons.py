"""The measurements and clinical values that moved a case's answer most, in words and units."""

import math
from dataclasses import dataclass

from voxwise.core.crops import Inputs
from voxwise.core.errors import number
from voxwise.experts.clinical_columns import CategoryColumn, StageColumn
from voxwise.experts.contract import CLINICAL
from voxwise.experts.model import Ensemble
from voxwise.explanations.contributions import by_feature, share_below
from voxwise.radiomics.wording import Wording, wording
from voxwise.tasks.task import Question

_MOST_REASONS = 8


@dataclass(frozen=True)
class Reason:
    expert: str
    feature: str
    value: float
    effect: float  # towards what is explained
    words: str


def reasons(model: Ensemble, case: Inputs, fold: int | None, question: Question) -> list[Reason]:
    """The strongest first. Each value is set against the training cases that it speaks against."""
    amounts = by_feature(model, case, fold, question.contrast[None]).iloc[0]
    opposed = dict(zip((True, False), question.references, strict=True))
    shares = {speaks_for: share_below(model, case, fold, index) for speaks_for, (index, _) in opposed.items()}
    found: list[Reason] = []
    for (expert, feature), amount in amounts.sort_values(key=abs, ascending=False).items():
        value = float(case.tables[expert][feature].iloc[0]) if feature in case.tables[expert] else math.nan
        if not amount or len(found) == _MOST_REASONS:
            break
        if math.isfinite(value):
            others = opposed[amount > 0][1]
            words = _in_words(model, expert, feature, value, shares[amount > 0][expert, feature], others)
            found.append(Reason(expert, feature, value, float(amount), words))
    return found


def feature_wording(model: Ensemble, expert: str, feature: str) -> Wording:
    if expert != CLINICAL:
        return wording(feature, {phase.name: phase.modality for phase in model.card.inputs.phases})
    assert model.card.clinical
    return Wording(feature.replace("=", " is ", 1), getattr(model.card.clinical.column_of(feature), "unit", ""))


def _in_words(model: Ensemble, expert: str, feature: str, value: float, below: float, others: str) -> str:
    named, coding = feature_wording(model, expert, feature), model.card.clinical
    column = coding.column_of(feature) if coding and expert == CLINICAL else None
    if isinstance(column, CategoryColumn):
        category = feature.removeprefix(f"{column.column}=")
        if not value:
            category = column.categories[1] if len(column.categories) == 2 else f"not {category}"
        # Ties count as half, so the rank of a 0 or a 1 gives the share of its kind.
        alike = 2 * (1 - below if value else below)
        return f"{column.column} is {category}, as in {min(alike, 1):.0%} of {others}"
    more, less = ("larger", "smaller") if named.unit in ("ml", "mm", "mm²") else ("higher", "lower")
    side, share = (more, below) if below >= 0.5 else (less, 1 - below)
    amount = column.spelled(value) if isinstance(column, StageColumn) else f"{number(named.shown(value))} {named.unit}"
    return f"{named.title} {amount.strip()}, {side} than {min(share, 0.99):.0%} of {others}"
