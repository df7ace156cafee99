"""Differences and ratios between a case's phases, and between its segments."""

import itertools
from collections.abc import Iterator

import numpy as np

WHOLE = "lesion"  # the name of the whole region, beside its segments

Features = dict[str, float]

_MOST_PAIRED_SEGMENTS = 8


def contrasts(phases: dict[str, dict[str, Features]], modalities: dict[str, str]) -> Iterator[tuple[str, Features]]:
    """From features by phase and segment: each contrast's `<phase>.<segment>`, and its features."""
    for phase, regions in phases.items():
        # Shorter names first, which puts numbers in their order.
        segments = sorted(regions.keys() - {WHOLE}, key=lambda name: (len(name), name))
        pairs = [(segment, WHOLE) for segment in segments]
        if len(segments) <= _MOST_PAIRED_SEGMENTS:
            pairs += itertools.combinations(segments, 2)
        for one, other in pairs:
            yield f"{phase}.{one}/{other}", _compared(regions[one], regions[other], modalities[phase])

    # Every pair, since which phases are neighbours would depend on which are absent.
    for earlier, later in itertools.combinations(phases, 2):
        modality = modalities[earlier] if modalities[earlier] == modalities[later] else None
        for segment, after in phases[later].items():
            if (before := phases[earlier].get(segment)) is not None:
                features = _compared(after, before, modality)
                if "contrast_to_noise" in after and "contrast_to_noise" in before:
                    features["contrast_difference"] = after["contrast_to_noise"] - before["contrast_to_noise"]
                yield f"{later}-{earlier}.{segment}", features


def _compared(one: Features, other: Features, modality: str | None) -> Features:
    """Intensities are compared only within a modality."""
    features = {}
    if "volume" in one and "volume" in other:
        features["log_volume_ratio"] = _log_ratio(one["volume"], other["volume"])
    if modality is not None:
        features["mean_difference"] = one["mean"] - other["mean"]
        features["log_sd_ratio"] = _log_ratio(one["sd"], other["sd"])
    if modality not in (None, "ct"):  # the zero of Hounsfield units is water, not the absence of signal
        features["log_mean_ratio"] = _log_ratio(one["mean"], other["mean"])
    return features


def _log_ratio(one: float, other: float) -> float:
    return np.log(one / other) if one > 0 and other > 0 else np.nan
