"""From files to a held-out AUC: python benchmarks/training.py TABLE, for a table of CT lesions with masks.

A fifth of the patients is held out. MONAI trains DenseNet-121 for 50 epochs, channels-last, in bf16 if its gradients
are right there. `voxwise train` then runs from an empty cache for 1, 2, 4... epochs, and the first run that reaches
that AUC counts, report and all. Each side is one new process.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import publish, timed_process, with_absolute_paths
from sklearn.model_selection import StratifiedGroupKFold

from voxwise.io.run import Run


def rows(folder, table):
    cases = with_absolute_paths(table).assign(split="train")
    _, held_out = next(
        StratifiedGroupKFold(5, shuffle=True, random_state=0).split(cases, cases["label"], cases["patient"])
    )
    cases.loc[held_out, "split"] = "val"
    cases.to_csv(table := folder / "cases.csv", index=False)
    theirs, printed = timed_process(Path(__file__).with_name("monai_scripts.py"), "train", table, 50)
    peer = json.loads(printed)
    yield f"MONAI's DenseNet-121 in {peer['precision']}", 50, f"{peer['auc']:.3f}", f"{theirs:.0f}", ""
    for name, measurements in (("voxwise", "radiomics"), ("voxwise, from voxels alone", "none")):
        for epochs in (1, 2, 4, 8, 16):
            out = folder / f"{measurements}-{epochs}"
            options = "--epochs", epochs, "--repeats", 1, "--measurements", measurements, "--cache", f"{out}-cache"
            ours, _ = timed_process("-m", "voxwise", "train", table, "-o", out, *options)
            if (auc := Run(out).metrics["val"]["auc"]["value"]) >= peer["auc"]:
                break
        yield (
            name,
            epochs,
            f"{auc:.3f}",
            f"{ours:.0f}",
            f"{theirs / ours:.1f}x" if auc >= peer["auc"] else "not reached",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish("training", ["", "epochs", "held-out AUC", "seconds", "gain"], rows(Path(scratch), sys.argv[1]))
