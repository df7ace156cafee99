"""Our measurements beside PyRadiomics': the time that they take, and how far they differ.

    python benchmarks/features.py cases.csv peer.csv [cases.csv peer.csv ...]

Each `peer.csv` is what pyradiomics_features.py wrote for that table. The comparison leaves out regions that are large
enough to be coarsened, which PyRadiomics does not do.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from voxwise.core.cohort import Source
from voxwise.core.scan import Scan
from voxwise.io.scans import open_scan
from voxwise.radiomics.case import Marked, measure

MOST_VOXELS = 20_000
NAMES = {
    "VoxelVolume": "volume",
    "SurfaceVolumeRatio": "surface_to_volume",
    "Maximum3DDiameter": "diameter",
    "Maximum2DDiameterSlice": "axial_diameter",
    "Maximum2DDiameterColumn": "coronal_diameter",
    "Maximum2DDiameterRow": "sagittal_diameter",
    "10Percentile": "p10",
    "90Percentile": "p90",
    "RootMeanSquared": "root_mean_square",
    "Id": "inverse_difference",
    "Idn": "inverse_difference_normalised",
    "Idm": "inverse_difference_moment",
    "Idmn": "inverse_difference_moment_normalised",
    "Imc1": "information_correlation_1",
    "Imc2": "information_correlation_2",
    "MCC": "maximal_correlation",
    "MaximumProbability": "joint_maximum",
    "SumSquares": "joint_variance",
}
WORDS = {
    "(run_length|size_zone|dependence)(?=_non)|(run|zone|dependence)(?=_variance)": "size",
    "(run|zone|dependence|absolute)_|area_(?=.)|(?<=axis)_length": "",
    "gray_level": "grey",
    "short": "small",
    r"\blong": "large",
    "normalized": "normalised",
}
SHAPES = {"AxisLength": "shape: axes", "2DDiameter": "shape: diameters in slices", "Mesh|Surface|Spher": "shape: mesh"}


def our_name(theirs):
    family, feature = theirs.split("_")
    name = re.sub("(?<!^)(?=[A-Z])", "_", feature).lower()
    for pattern, word in WORDS.items():
        name = re.sub(pattern, word, name)
    name = NAMES.get(feature, name)
    return name if family in ("shape", "firstorder") else f"{family}_{name}"


def group(theirs):
    return next((name for pattern, name in SHAPES.items() if re.search(pattern, theirs)), theirs.split("_")[0])


def marked(row, folder, places):
    """The phases and segments that the peer measured, and each one's number of voxels."""
    phases, counts = {}, {}
    for phase in dict.fromkeys(phase for phase, _ in places):
        files = row["image" if phase == "image" else f"image_{phase}"], row.get(f"mask_{phase}") or row["mask"]
        scan, labels = (open_scan(Source.parse(file, folder)) for file in files)
        masks = {}
        for segment in (segment for own, segment in places if own == phase):
            voxels = labels.array != 0 if segment == "lesion" else labels.array == float(segment)
            masks[segment], counts[phase, segment] = Scan.of(voxels, labels.affine), np.count_nonzero(voxels)
        phases[phase] = Marked(scan.upright(), "other", masks.pop("lesion"), masks, labels.grid.corners)
    return phases, counts


def compare(table, peer):
    theirs, seconds = pd.read_csv(peer, dtype={"case": str}).set_index("case"), 0
    for row in pd.read_csv(table, dtype=str, keep_default_na=False).to_dict("records"):
        expected = {tuple(name.split(".")): value for name, value in theirs.loc[row["case"]].dropna().items()}
        places = list(dict.fromkeys(name[:2] for name in expected))
        started = time.process_time()
        phases, counts = marked(row, table.parent, places)
        ours = measure(phases)
        seconds += time.process_time() - started
        for (phase, segment, name), value in expected.items():
            if counts[phase, segment] <= MOST_VOXELS:
                own = ours[f"{phase}.{segment}.{our_name(name)}"] + (3 if name.endswith("Kurtosis") else 0)
                yield f"{row['case']} {phase} {segment}", phase, group(name), abs(own - value) / max(abs(value), 1e-9)
    print(f"{table}: {len(theirs)} cases in {seconds:.1f} core-seconds, with reading")


if __name__ == "__main__":
    pairs = zip(map(Path, sys.argv[1::2]), sys.argv[2::2], strict=True)
    found = pd.DataFrame([row for pair in pairs for row in compare(*pair)], columns=["region", "phase", "group", "gap"])
    print(f"{found.region.nunique()} regions; {found.gap.isna().sum()} values that only PyRadiomics defines")
    worst = found.groupby(["group", "region"]).gap.max().groupby("group")
    print(worst.agg(["median", "max", "idxmax", ("share over 1e-5", lambda gaps: (gaps > 1e-5).mean())]).to_string())
    print("Largest by phase:", found.pivot_table("gap", "group", "phase", "max").to_string(float_format="%.1g"))
