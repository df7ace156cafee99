"""Where a mask in a voxel format lies: where its header says, or on the voxels of the scan that it was drawn on.

ITK cannot hold a tilted gantry or uneven steps, and may take a NIfTI's qform. A mask drawn in ITK-SNAP or 3D Slicer, or
made with SimpleITK, then has the right voxels under a header that puts them elsewhere.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.grid import Grid, Shape, corners
from voxwise.core.scan import Scan
from voxwise.io.slices import Slices

# In voxels, at the mask's corners. Under half a voxel, every voxel is still nearest to the one that it was drawn on.
_EXACT, _ROUNDED = 0.05, 0.45

Readings = Callable[[Scan], Iterator[tuple[Shape, np.ndarray]]]  # shapes and affines that a scan may have been given


@dataclass(frozen=True, eq=False)
class Placement:
    slices: Slices
    phases: list[str]  # those whose voxels the mask shares
    turn: np.ndarray | None = None  # from the mask's indices to those of `slices`; None where its header holds


def stated_place(source: Source) -> str:
    place = source.select.get("place", "").casefold()
    if "place" in source.select and place not in ("voxels", "header"):
        raise InputError(f"{source}: write #place=voxels or #place=header.")
    return place


def place_mask(source: Source, grid: Grid, scans: Mapping[str, Scan], own: str) -> Placement:
    """`grid` is the mask's, and `own` is the phase that its column names, if any."""
    place = stated_place(source)
    if place == "header" or not scans:
        return Placement(Slices.even(grid), on_lattice(grid, scans))
    meant = {own: scans[own]} if own in scans else scans
    for candidates in [meant] if place == "voxels" or meant is scans else [meant, scans]:
        for tolerance in (_EXACT, _ROUNDED):
            if fits := _fits(grid, candidates, _as_read, tolerance, whole=True):
                return Placement(Slices.even(grid), list(fits))
            if fits := _fits(grid, candidates, _as_itk_reads, tolerance, whole=True):
                return _on_voxels(source, {phase: Slices.acquired(scans[phase]) for phase in fits}, fits)
    if place == "voxels":
        return _in_stored_order(source, grid, meant)
    for phase, scan in (dict(meant) | dict(scans)).items():
        if sorted(grid.shape) in (sorted(scan.grid.shape), sorted(Slices.acquired(scan).shape)):
            raise _misplaced(source, grid, scan, phase if len(scans) > 1 else "")
    phases = on_lattice(grid, scans)
    if not phases and (fits := _fits(grid, meant, _as_itk_reads, _EXACT, whole=False)):
        inside = {phase: turn for phase, turn in fits.items() if _inside(grid, turn, Slices.acquired(scans[phase]))}
        if inside:
            return _on_voxels(source, {phase: Slices.acquired(scans[phase]) for phase in inside}, inside)
    return Placement(Slices.even(grid), phases)


def on_lattice(grid: Grid, scans: Mapping[str, Scan]) -> list[str]:
    """The phases whose voxels are the grid's, though either may reach further than the other."""
    return list(_fits(grid, scans, _as_read, _EXACT, whole=False))


def _fits(
    grid: Grid, scans: Mapping[str, Scan], readings: Readings, tolerance: float, whole: bool
) -> dict[str, np.ndarray]:
    """For each scan with the grid's voxels, in any axis order, the matrix from the grid's indices to the scan's."""
    box = np.column_stack([corners(np.full(3, -0.5), np.array(grid.shape) - 0.5), np.ones(8)]).T
    fits: dict[str, np.ndarray] = {}
    for phase, scan in scans.items():
        for shape, affine in readings(scan):
            matrix = np.linalg.solve(affine, grid.affine)
            turn = matrix.round()
            if not np.array_equal(turn[:3, :3] @ turn[:3, :3].T, np.eye(3)):
                continue
            reach = (turn @ box)[:3] + 0.5
            same_box = not reach.min(axis=1).any() and np.array_equal(reach.max(axis=1), shape)
            if np.abs((matrix - turn) @ box).max() <= tolerance and (same_box or not whole):
                fits.setdefault(phase, turn.astype(int))
    return fits


def _inside(grid: Grid, turn: np.ndarray, slices: Slices) -> bool:
    ends = np.array([np.zeros(3), np.array(grid.shape) - 1]) @ turn[:3, :3].T + turn[:3, 3]
    return bool(((ends >= 0) & (ends < slices.shape)).all())


def _as_read(scan: Scan) -> Iterator[tuple[Shape, np.ndarray]]:
    yield scan.grid.shape, scan.affine


def _as_itk_reads(scan: Scan) -> Iterator[tuple[Shape, np.ndarray]]:
    """ITK spreads the slices evenly from the one that it was given first, and usually stacks them square."""
    slices = Slices.acquired(scan)
    for affine in scan.itk_affines:
        yield slices.shape, affine
    last = len(slices.at) - 1
    spread = scan.affine[:3, :3] * (1, 1, slices.at[-1] / last if last else 1)
    sizes = np.linalg.norm(spread, axis=0)
    normal = np.cross(spread[:, 0], spread[:, 1])
    normal *= np.sign(normal @ spread[:, 2]) / np.linalg.norm(normal)
    square = np.column_stack([spread[:, :2], normal * sizes[2]])
    left, _, right = np.linalg.svd(spread / sizes)  # a shear that is kept becomes the nearest rotation in a NIfTI
    for axes in (square, spread, left @ right * sizes):
        for first in (0, last):
            affine = np.eye(4)
            affine[:3, :3] = axes
            affine[:3, 3] = scan.grid.to_world((0, 0, slices.at[first])) - first * axes[:, 2]
            yield slices.shape, affine


def _on_voxels(source: Source, slices: dict[str, Slices], turns: dict[str, np.ndarray]) -> Placement:
    first, *others = slices
    if not all(slices[phase].matches(slices[first]) and (turns[phase] == turns[first]).all() for phase in others):
        raise InputError(
            f"the mask {source} fits the voxels of {some(slices)}, which lie in different places. "
            f"Name its column after the phase that it was drawn on, such as mask_{first}."
        )
    return Placement(slices[first], list(slices), turns[first])


def _in_stored_order(source: Source, grid: Grid, scans: Mapping[str, Scan]) -> Placement:
    alike = {
        phase: slices
        for phase, scan in scans.items()
        for slices in (Slices.even(scan.grid), Slices.acquired(scan))
        if slices.shape == grid.shape
    }
    if not alike:
        shapes = some(dict.fromkeys(Slices.acquired(scan).shape for scan in scans.values()))
        raise InputError(
            f"the mask {source} has the shape {grid.shape} and its scan {shapes}, so it was not drawn voxel for voxel. "
            "Save it in the scan's shape and axis order, or use #place=header."
        )
    return _on_voxels(source, alike, dict.fromkeys(alike, np.eye(4, dtype=int)))


def _misplaced(source: Source, grid: Grid, scan: Scan, phase: str) -> InputError:
    if np.allclose(grid.spacing, 1) and not grid.affine[:3, 3].any():
        finding = "1 mm voxels at the origin, so its header has been lost"
    elif not np.allclose(np.sort(grid.spacing), np.sort(scan.grid.spacing), rtol=0.05):
        ours, theirs = (" ".join(f"{size:.4g}" for size in item.spacing) for item in (grid, scan.grid))
        finding = f"a voxel size of {ours} mm where the scan has {theirs} (a scan's #spacing does not reach its mask)"
    else:
        apart = np.linalg.norm(grid.upright()[0].corners - scan.grid.upright()[0].corners, axis=1).max()
        finding = f"a header that puts its corners up to {apart:.1f} mm from the scan's"
    return InputError(
        f"the mask {source} has the shape of {phase or 'the scan'}, but {finding}. After its path, add #place=voxels "
        "if it was drawn voxel for voxel on the scan, or #place=header if its millimetres are right."
    )
