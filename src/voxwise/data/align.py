"""Correcting breathing between phases: a local translation that raises their mutual information."""

import numpy as np
import SimpleITK as sitk

from voxwise.core.grid import NETWORK_AXES, Grid, as_shape
from voxwise.core.sampling import resample
from voxwise.core.scan import Scan
from voxwise.data.lesion import Lesion

LARGEST_SHIFT_MM = 20.0
_SMALLEST_SHIFT_MM = 1.5  # below this, a gain is as likely to come from interpolation as from the anatomy
_CLEAR_GAIN = 1.1
_CONTEXT_MM = 25.0  # around the lesion, whose own look changes most between phases
_SIDE = 28


def breathing_shift(reference: Scan, moving: Scan, lesion: Lesion) -> np.ndarray:
    """Where the anatomy around `lesion` in `reference` lies in `moving`, as an offset in RAS mm.

    It is zero unless the best offset clearly improves the match.
    """
    step = max(lesion.edges.max() + 2 * _CONTEXT_MM, 90) / _SIDE
    wider = _SIDE + 2 * int(np.ceil(LARGEST_SHIFT_MM / step))
    fixed, moved = _patch(reference, lesion, _SIDE, step), _patch(moving, lesion, wider, step)
    if fixed is None or moved is None:
        return np.zeros(3)

    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # the same sums in the same order, so the same shift every time
    method.SetMetricAsMattesMutualInformation(24)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(step, 0.05, 40, gradientMagnitudeTolerance=1e-8)
    method.SetShrinkFactorsPerLevel([2, 1])
    method.SetSmoothingSigmasPerLevel([step, 0])
    translation = sitk.TranslationTransform(3)
    method.SetInitialTransform(translation)
    try:
        before = -method.MetricEvaluate(fixed, moved)
        method.Execute(fixed, moved)
        after = -method.MetricEvaluate(fixed, moved)
    except RuntimeError:  # the patches no longer overlap: no match was found
        return np.zeros(3)
    shift = NETWORK_AXES @ np.array(translation.GetOffset())[::-1]
    plausible = _SMALLEST_SHIFT_MM <= np.linalg.norm(shift) <= LARGEST_SHIFT_MM
    # Rounded, so that the rounding in a file's header cannot show up as a different crop.
    return shift.round(1) if plausible and after > _CLEAR_GAIN * before + 0.02 else np.zeros(3)


def _patch(scan: Scan, lesion: Lesion, side: int, step: float) -> sitk.Image | None:
    """A cube around the lesion, cut back to what the scan covers, with the lesion at the origin."""
    voxels, _ = resample(scan, Grid.around(lesion.centre, as_shape([side] * 3), step))
    covered = ~np.isnan(voxels)
    spans = [np.flatnonzero(covered.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if min(map(len, spans)) < 8:
        return None
    voxels = voxels[tuple(slice(span[0], span[-1] + 1) for span in spans)]
    low, middle, high = np.nanpercentile(voxels, [1, 50, 99])
    if low == high:
        return None
    image = sitk.GetImageFromArray(np.nan_to_num(voxels, nan=middle).clip(low, high).astype(np.float32))
    image.SetSpacing([step] * 3)
    image.SetOrigin([(span[0] - (side - 1) / 2) * step for span in reversed(spans)])
    return image
