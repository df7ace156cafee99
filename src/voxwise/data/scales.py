"""The scale of a scan's values: SUV for PET, and cases of one phase that are not on the same scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import Problem
from voxwise.core.facts import Facts, Values
from voxwise.core.plan import PhasePlan
from voxwise.core.scan import Scan
from voxwise.identity.fingerprint import sampled_values

MODALITY_NAMES = {"ct": "CT", "mr": "MR", "pet": "PET", "adc": "ADC", "other": "other"}
_OFFSET_SEEN_FROM = 700  # CT without its intercept is 1,024 too high, and anatomy explains some of a difference
_OTHER_UNIT = 100  # SUV and Bq/ml, like ADC's units, differ by a factor of 1,000 or more


def in_suv(scan: Scan) -> Scan:
    """PET in body-weight SUV, where its header allows it. Any other scan stays as it is."""
    factor = scan.suv_factor
    if factor is None or factor == 1:
        return scan
    return replace(scan, read=lambda window: scan.read(window) * np.float32(factor), suv_factor=1.0)


def values_of(scan: Scan) -> Values:
    voxels = sampled_values(scan).reshape(-1)
    low, high = np.percentile(voxels[:: voxels.size // 4000 | 1], [1, 99])
    return Values(scan.modality, float(low), float(high))


def scale_problems(cases: Sequence[Case], facts: Sequence[Facts], phases: Sequence[PhasePlan]) -> list[Problem]:
    """Cases whose values cannot be compared with the others', in phases whose values are taken as they are."""
    problems = []
    for phase in (phase for phase in phases if phase.modality != "mr" or phase.intensity == "cohort"):
        scans = [
            (case, own.phases[phase.name].values)
            for case, own in zip(cases, facts, strict=True)
            if phase.name in own.phases
        ]
        causes = _causes(phase, [values for _, values in scans]) if scans else []
        name = f"its {phase.name} scan" if len(phases) > 1 else "its scan"
        way_out = "--modality mr" if len(phases) == 1 else f"--modality {phase.name}=mr"
        problems += [
            case.problem(f"{name} {cause}. Bring it to their scale, or have each scan standardised with {way_out}.")
            for (case, _), cause in zip(scans, causes, strict=True)
            if cause
        ]
    return problems


def _causes(phase: PhasePlan, scans: list[Values]) -> list[str]:
    in_hu = [values for values in scans if values.in_hounsfield_units]
    usual_low, usual_high = np.median([(own.low, own.high) for own in in_hu or scans], axis=0)
    typical = float(np.median([values.high for values in scans]))

    def cause(values: Values) -> str:
        if phase.modality in ("ct", "pet") and values.declared not in ("", "other", phase.modality):
            return f"is {MODALITY_NAMES[values.declared]}, but the others are {MODALITY_NAMES[phase.modality]}"
        if phase.modality in ("pet", "adc"):
            if typical > 0 and values.high > 0 and not 1 / _OTHER_UNIT < values.high / typical < _OTHER_UNIT:
                return f"reaches {values.high:.3g} where the others reach about {typical:.3g}, so its unit differs"
        elif in_hu and usual_high < 1500 and values.low > -30 and values.high > 900:
            raised = min(values.low - usual_low, values.high - usual_high)
            # A crop with no fat or air starts near 0, and with bone in it can end as high as an offset scan.
            if raised > _OFFSET_SEEN_FROM:
                return f"runs from {values.low:.0f} to {values.high:.0f}, like HU + 1024, where others are in HU"
        return ""

    return list(map(cause, scans))
