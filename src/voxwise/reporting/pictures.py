"""Slices of crops, with outlines and heat maps."""

import base64
import io
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib import image

from voxwise.core.crops import Crops, centre
from voxwise.core.plan import InputPlan


@dataclass(frozen=True)
class Picture:
    """One slice. Rows run from front to back, or from head to foot; the patient's left is on the right."""

    caption: str
    rgb: np.ndarray
    aspect: float = 1.0  # a pixel's height over its width
    outline: np.ndarray | None = None
    mark: tuple[float, float] | None = None  # row, column

    @property
    def source(self) -> str:
        png = io.BytesIO()
        image.imsave(png, self.rgb, format="png")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    @property
    def path(self) -> str:
        """The outline as an SVG path along pixel edges."""
        if self.outline is None:
            return ""
        return "".join("M{} {}L{} {}".format(*edge.ravel()) for edge in outline_edges(self.outline))


def outline_edges(region: np.ndarray) -> np.ndarray:
    """(edges, 2, 2): the ends, as x and y, of each pixel edge that parts a region from the rest."""
    padded = np.pad(region, 1)
    across = np.argwhere(padded[1:] != padded[:-1])[:, None, ::-1] + [(-1, 0), (0, 0)]
    down = np.argwhere(padded[:, 1:] != padded[:, :-1])[:, None, ::-1] + [(0, -1), (0, 0)]
    return np.concatenate([across, down])


def grey_window(voxels: np.ndarray) -> tuple[float, float]:
    """From the middle of the crop, so that air or bone at its edge does not flatten the lesion."""
    height, width = voxels.shape[-2:]
    middle = voxels[..., height // 6 : height - height // 6, width // 6 : width - width // 6].astype(np.float32)
    for values, share in ((middle, 0.5), (voxels.astype(np.float32), 0)):
        if not np.isnan(values).all() and np.ptp(window := np.nanpercentile(values, [share, 100 - share])):
            return float(window[0]), float(window[1])
    return 0.0, 1.0


def shaded(values: np.ndarray, window: tuple[float, float], heat: np.ndarray | None = None) -> np.ndarray:
    """A slice as RGB, under a heat map that runs from 0 to 1. What lies outside the scan is dark blue."""
    grey = ((values.astype(np.float32) - window[0]) / (window[1] - window[0])).clip(0, 1)[..., None]
    rgb = np.where(np.isnan(grey), (0.08, 0.11, 0.22), grey)
    if heat is not None:
        opacity = 0.65 * heat[..., None].clip(0, 1)
        rgb = (1 - opacity) * rgb + opacity * matplotlib.colormaps["turbo"](0.35 + 0.6 * heat)[..., :3]
    return (255 * rgb).round().astype(np.uint8)


def seen(stored: np.ndarray, plan: InputPlan) -> np.ndarray:
    """The part of a stored crop that the network sees."""
    return centre(stored, plan.shape)


def axial_views(
    case: Crops, plan: InputPlan, depth: int | None = None, heat: np.ndarray | None = None
) -> dict[str, Picture]:
    """One slice of each phase that the case has. Phases on one intensity scale share a grey window."""
    voxels = seen(case.voxels[0], plan)
    depth = voxels.shape[1] // 2 if depth is None else depth
    pictures = {}
    for index in np.flatnonzero(case.present[0]):
        phase = plan.phases[index]
        shared = phase.intensity in ("cohort", "fixed") and phase.modality != "other"
        alike = [shared and (own.modality, own.unit) == (phase.modality, phase.unit) for own in plan.phases]
        window = grey_window(voxels[case.present[0] & alike] if shared else voxels[index])
        rgb = shaded(voxels[index, depth], window, None if heat is None else heat[index, depth])
        pictures[phase.name] = Picture(
            phase.name if len(voxels) > 1 else "axial", rgb, plan.spacing[1] / plan.spacing[2]
        )
    return pictures


def telling_slice(heat: np.ndarray, plan: InputPlan) -> int:
    """The axial slice through the lesion or, in a whole scan, through the strongest evidence."""
    if plan.region != "whole":
        return heat.shape[1] // 2
    strength = heat.max(axis=(0, 2, 3))
    best = np.flatnonzero(strength >= 0.98 * strength.max())
    return int(best[np.abs(best - len(strength) // 2).argmin()])
