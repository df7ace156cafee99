"""Things in a cohort that are no error, but could make its score mislead."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd
from scipy import stats

from voxwise.core.cohort import Case
from voxwise.core.errors import some
from voxwise.data.audit import Audit

_SIGNIFICANCE = 0.01
_NOTABLE_ASSOCIATION = 0.2  # Cramér's V


@dataclass(frozen=True)
class Caution:
    text: str
    cases: str = ""  # kept apart, since a report for sharing must not name them

    def __str__(self) -> str:
        return self.text + self.cases


def warnings_about(checked: Audit, groups: list[str]) -> list[Caution]:
    """`groups` has each case's class or, for other targets, its side of a divide; blank where it has none."""
    phases = checked.cohort.phases
    factors: dict[str, Callable[[Case], str]] = {
        "The site": lambda case: case.site or "no site",
        "The kind of region": lambda case: case.region_kind,
        "The pattern of missing phases": lambda case: (
            " and ".join(f"no {phase}" for phase in phases if phase not in case.images) or "complete"
        ),
    }
    grouped = [replace(case, label=group) for case, group in zip(checked.cases, groups, strict=True) if group]
    found = [_predicts_label(name, factor, grouped) for name, factor in factors.items()]
    found += (
        [_rare_classes(checked.cases)]
        if checked.cohort.classes and any(case.split != "test" for case in checked.cases)
        else []
    )
    cautions = [Caution(text) for text in [*checked.cohort.cautions, *found] if text]
    if odd := _out_of_order(checked):
        text = f"Acquisition times are out of order in {len(odd)} places, so phases may be swapped."
        cautions.append(Caution(text, f" They are: {some(odd, 40)}."))
    return cautions


def _predicts_label(name: str, factor: Callable[[Case], str], cases: list[Case]) -> str:
    # One row a patient and combination, since a patient's lesions are not independent evidence.
    rows = pd.DataFrame(
        {(case.patient, factor(case), case.label) for case in cases}, columns=["patient", "level", "label"]
    )
    table = pd.crosstab(rows["level"], rows["label"])
    if min(table.shape) < 2:
        return ""
    p, strength = stats.chi2_contingency(table).pvalue, stats.contingency.association(table)
    if p >= _SIGNIFICANCE or strength < _NOTABLE_ASSOCIATION:
        return ""
    levels = (f"{level}: {counts.max() / counts.sum():.0%} {counts.idxmax()}" for level, counts in table.iterrows())
    return (
        f"{name} predicts the label (Cramér's V {strength:.2f}, p = {p:.1g}; {some(levels, 6)}). "
        "A model may learn that and not the disease."
    )


def _out_of_order(checked: Audit) -> list[str]:
    """Cases in which two phases were acquired in the opposite order to that of most cases."""
    orders = {}
    for case, facts in zip(checked.cases, checked.facts, strict=True):
        times = {phase: item.acquired for phase, item in facts.phases.items() if item.acquired}
        orders[case.name] = [(a, b) for a in times for b in times if times[a] < times[b]]
    usual = Counter(pair for pairs in orders.values() for pair in pairs)
    rank = checked.cohort.phases.index
    return [
        f"{name} ({a} before {b})"
        for name, pairs in orders.items()
        for a, b in pairs
        # Where the cohort is evenly divided, the table's own order decides.
        if (usual[b, a], rank(a)) > (usual[a, b], rank(b)) or _stage(a) > _stage(b) > 0
    ]


def _stage(phase: str) -> int:
    """A contrast phase's place in time, from its name; 0 for any other."""
    stages = (("native", "pre", "non", "plain", "unenh"), ("art",), ("ven", "port"), ("del", "equi"))
    return next((index for index, starts in enumerate(stages, 1) if phase.startswith(starts)), 0)


def _rare_classes(cases: list[Case]) -> str:
    patients = Counter(label for label, _ in {(case.label, case.patient) for case in cases})
    rare = sorted(f"{label} ({count})" for label, count in patients.items() if count < 5)
    return f"Classes with fewer than five patients cannot be in every fold: {some(rare)}." if rare else ""
