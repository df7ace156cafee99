"""A lesion as voxwise locates it, in millimetres."""

import numpy as np
import pytest
from phantoms import world

from voxwise.core.recipe import Columns
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.io.table import single_case


def located(foci="all", cache=None, **options):
    phases = list(options["image"]) if isinstance(options["image"], dict) else ["image"]
    return Files(Cache(cache)).locate(single_case(Columns.checked(**options), phases).cases[0], foci)


def lesion_of(image, mask, value=None, **options):
    return located(image=image, mask=mask, mask_value=value, **options)["image"].lesion


def measured(voxels, affine):
    """The centroid in RAS mm and the volume in mm³."""
    return world(voxels.shape, affine)[voxels].mean(axis=0), voxels.sum() * abs(np.linalg.det(affine))


def assert_at(mask, centre, volume, mm=0.01, share=1e-3):
    found = measured(mask.array, mask.affine)
    assert found[0] == pytest.approx(centre, abs=mm)
    assert found[1] == pytest.approx(volume, rel=share)


def block(first=(12, 5, 7), stop=(17, 9, 11), shape=(24, 20, 14)):
    voxels = np.zeros(shape, bool)
    voxels[tuple(map(slice, first, stop))] = True
    return voxels


def tilted(affine, degrees=20):
    """The rows lean while the table still moves along z."""
    angle, leaning = np.radians(degrees), affine.copy()
    leaning[:3, 1] = np.linalg.norm(affine[:3, 1]) * np.array([0, np.cos(angle), np.sin(angle)])
    return leaning
