"""Predicting from files: python benchmarks/prediction.py TABLE, for a table of 200 or more CT lesions with masks.

Both sides run the same five networks on the same four mirrored views, in fp32 and channels-last, as a new process.
The whole scans are synthetic, 512x512x200, and each has a whole mask.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import publish, timed_process, with_absolute_paths
from crops import AFFINE, CENTRE, SCANS, write_scans

import voxwise
from voxwise.io.nifti import write_nifti

CASES = 200


def whole_scans(folder):
    write_scans(folder, dicom=False)
    mask = np.zeros((512, 512, 200), np.uint8, order="F")
    mask[tuple(slice(at - 6, at + 6) for at in CENTRE)] = 1
    write_nifti(folder / "mask.nii.gz", mask, AFFINE)
    for index in range(CASES):  # under names of their own, so that neither side can read one for several
        (folder / f"scan-{index}.nii.gz").hardlink_to(folder / f"{index % SCANS}.nii.gz")
        shutil.copy(folder / "mask.nii.gz", folder / f"mask-{index}.nii.gz")
    names = {"image": "scan", "mask": "mask"}
    return pd.DataFrame(
        {key: [folder / f"{name}-{index}.nii.gz" for index in range(CASES)] for key, name in names.items()}
    )


def rows(folder, table):
    run = voxwise.train(table, folder / "run", epochs=1, measurements="none", crop="fixed", cache=folder).path
    crops, scans = with_absolute_paths(table)[:CASES], whole_scans(folder)
    for name, cases in (("200 whole scans", scans), ("200 ready crops", crops), ("one whole scan", scans[:1])):
        cases.to_csv(listed := folder / "listed.csv", index=False)
        theirs, printed = timed_process(Path(__file__).with_name("monai_scripts.py"), "predict", listed, run)
        ours, _ = timed_process("-m", "voxwise", "predict", run, listed, "-o", folder / "predicted.csv")
        found = pd.read_csv(folder / "predicted.csv").filter(regex="^p_").iloc[:, 1]
        assert len(found) == len(json.loads(printed)) == len(cases)
        assert cases is not crops or found.corr(pd.Series(json.loads(printed)), "spearman") > 0.9
        yield name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish("prediction", ["cases", "MONAI, seconds", "voxwise", "gain"], rows(Path(scratch), sys.argv[1]))
