"""PyRadiomics' 107 features for each phase and segment of a table: the peer of voxwise's own measurements.

It imports nothing from voxwise, and runs in an environment of its own:

    pip install "numpy<2" setuptools wheel versioneer pandas
    pip install --no-build-isolation "numpy<2" pyradiomics==3.0.1
    python benchmarks/pyradiomics_features.py cases.csv -o features.csv [--segments]

Columns are `case`, then `<phase>.<segment>.<family>_<Feature>`. Scans are not resampled, and have 32 bins.
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
import radiomics
import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor


def phases(row):
    """The name, scan and mask of each phase that a row has."""
    for column, cell in row.items():
        if cell and (column == "image" or column.startswith("image_")):
            phase = column.removeprefix("image_")
            yield phase, cell, row.get(f"mask_{phase}") or row["mask"]


def regions(mask, segments):
    """The union of the mask's values, and with `segments` each value too."""
    yield "lesion", mask != 0
    for value in np.unique(sitk.GetArrayViewFromImage(mask)) if segments else ():
        if value:
            yield f"{value:g}", mask == float(value)


def measure(extractor, row, folder, segments):
    features = {"case": row["case"]}
    for phase, image_file, mask_file in phases(row):
        image, mask = (sitk.ReadImage(str(folder / file)) for file in (image_file, mask_file))
        for segment, region in regions(mask, segments):
            try:
                found = extractor.execute(image, region)
            except ValueError as error:
                print(f"{row['case']}, {phase}, {segment}: {error}")
                continue
            features |= {
                f"{phase}.{segment}.{name.removeprefix('original_')}": float(value) for name, value in found.items()
            }
    return features


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--segments", action="store_true", help="measure each mask value too, beside their union")
    arguments = parser.parse_args()

    radiomics.setVerbosity(logging.ERROR)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    extractor = RadiomicsFeatureExtractor(binCount=32, correctMask=True, additionalInfo=False)
    rows = pd.read_csv(arguments.table, dtype=str, keep_default_na=False).to_dict("records")
    started = time.process_time()
    features = [measure(extractor, row, arguments.table.parent, arguments.segments) for row in rows]
    print(f"{len(rows)} cases in {time.process_time() - started:.1f} core-seconds")
    pd.DataFrame(features).to_csv(arguments.out, index=False)


if __name__ == "__main__":
    main()
