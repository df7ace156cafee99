"""Paired tests between models that were scored on the same cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from voxwise.core.errors import InputError, some
from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import Estimate, Resampled, bootstrap, estimate
from voxwise.statistics.metrics import weighted_metrics


@dataclass(frozen=True)
class Difference:
    """The first model's metric less the second's."""

    estimate: Estimate
    p: float  # two-sided; NaN where the test is undefined
    test: str


def delong(positive: np.ndarray, first: np.ndarray, second: np.ndarray) -> Difference:
    """DeLong, DeLong and Clarke-Pearson (1988), from midranks. The cases must be independent."""
    sides = []
    for own, sign in ((positive, 1), (~positive, -1)):
        beaten = [stats.rankdata(scores)[own] - stats.rankdata(scores[own]) for scores in (first, second)]
        sides.append(sign * (beaten[0] - beaten[1]) / (~own).sum())
    value = float(sides[0].mean())
    error = float(np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides)))
    p = 2 * stats.norm.sf(abs(value) / error) if error > 1e-12 else 1.0 if abs(value) < 1e-12 else np.nan
    reach = stats.norm.ppf(0.975) * error
    return Difference(Estimate(value=value, low=value - reach, high=value + reach), float(p), "DeLong")


def paired_bootstrap(first: Resampled, second: Resampled) -> Difference:
    """From one metric of two models under the same resamples of patients."""
    differences = first[1] - second[1]
    defined = differences[~np.isnan(differences)]
    rarer = min((defined <= 1e-12).sum(), (defined >= -1e-12).sum())
    p = min(2 * (rarer + 1) / (len(defined) + 1), 1.0) if len(defined) else np.nan
    if len(defined) and not rarer and defined.std():
        # Counting cannot go below one resample, and Holm's correction over many arms needs to.
        p = min(p, 2 * stats.norm.sf(abs(first[0] - second[0]) / defined.std()))
    return Difference(estimate(first[0] - second[0], differences), float(p), "paired bootstrap over patients")


def mcnemar(first_right: np.ndarray, second_right: np.ndarray, patients: np.ndarray) -> float:
    """The p-value for equal accuracy: exact for independent cases, else by Durkalski et al. (2003) for clusters."""
    gains = first_right.astype(int) - second_right
    sizes = np.bincount(patients)
    per_patient = np.bincount(patients, gains) / sizes
    if not per_patient.any():
        return 1.0
    if sizes.max() == 1:
        return float(stats.binomtest(int((gains > 0).sum()), int((gains != 0).sum())).pvalue)
    return float(stats.chi2.sf(per_patient.sum() ** 2 / (per_patient**2).sum(), 1))


def paired_t(first: Sequence[float], second: Sequence[float]) -> float:
    """The p-value across folds or seeds. NaN with fewer than two defined pairs."""
    differences = np.subtract(first, second)
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2:
        return np.nan
    if np.ptp(differences) < 1e-12:
        return 1.0 if abs(differences[0]) < 1e-12 else np.nan
    return float(stats.ttest_1samp(differences, 0).pvalue)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's (1979) step-down adjustment. Undefined tests stay undefined and do not count."""
    adjusted = np.array(p_values, float)
    order = adjusted.argsort()[: (~np.isnan(adjusted)).sum()]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def auc_difference(first: Predictions, second: Predictions) -> Difference:
    """DeLong's test for two classes and one case a patient; otherwise a paired bootstrap over patients."""
    independent = first.table["patient"].is_unique
    if len(first.classes) == 2 and independent and np.bincount(first.labels, minlength=2).min() > 1:
        return delong(first.labels == 1, first.probabilities[:, 1], second.probabilities[:, 1])
    return paired_bootstrap(*(bootstrap(own, weighted_metrics)["auc"] for own in (first, second)))


def paired(runs: dict[str, Predictions], classes: tuple[str, ...] = ()) -> dict[str, Predictions]:
    """The same predictions in one order of cases and classes. Refuses runs that scored different cases."""
    (first_name, first), *_ = runs.items()
    ordered = {
        name: Predictions(run.table.sort_values("case", ignore_index=True), classes or first.classes)
        for name, run in runs.items()
    }
    for name, run in runs.items():
        if alone := set(run.table["case"]) ^ set(first.table["case"]):
            raise InputError(
                f"{first_name} and {name} were scored on different cases: {len(alone)} are in only one "
                f"({some(sorted(alone), 6)}). A paired test needs the same ones; evaluate both on one table."
            )
        same = ordered[name].table[["label", "patient"]].equals(ordered[first_name].table[["label", "patient"]])
        if not same or set(run.classes) != set(first.classes):
            raise InputError(f"{first_name} and {name} give the same cases different labels or patients.")
    return ordered


def p_text(p: float) -> str:
    return "n/a" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def p_in_words(p: float) -> str:
    return f"p {p_text(p)}" if p < 0.001 else f"p = {p_text(p)}"
