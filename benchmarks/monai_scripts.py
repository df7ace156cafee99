"""The MONAI scripts that `training.py` and `prediction.py` time.

python monai_scripts.py train TABLE EPOCHS    DenseNet-121 on the train rows; prints the precision and the val AUC
python monai_scripts.py predict TABLE RUN     a voxwise run's networks behind MONAI's loading and resampling
"""

import copy
import json
import os
import sys
from pathlib import Path

import pandas as pd
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, Dataset
from torch.nn import functional as F

BATCH = 16


def rows_of(table):
    return pd.read_csv(table, dtype=str).to_dict("records")


def files(row):
    return {key: row[key] for key in ("image", "mask")}


def loading(margin, spacing, shape):
    """Cropping to the mask before resampling is MONAI's fastest order."""
    return [
        transforms.LoadImaged(["image", "mask"], ensure_channel_first=True, dtype=None),
        transforms.CropForegroundd("image", "mask", margin=margin, allow_smaller=True),
        transforms.DeleteItemsd("mask"),
        transforms.Orientationd("image", "LPS", labels=None),
        transforms.Spacingd("image", spacing),
        transforms.ResizeWithPadOrCropd("image", shape, value=-1000),
    ]


def bf16_is_right(network, x):
    """Whether every kernel's gradient under autocast is near its fp32 one."""
    gradients = []
    for half in (False, True):
        own = copy.deepcopy(network).eval()
        with torch.autocast("cpu", enabled=half):
            own(x).float().sum().backward()
        gradients.append([p.grad for p in own.parameters() if p.ndim > 1])
    return all((half - full).norm() < 0.6 * full.norm() for full, half in zip(*gradients, strict=True))


def train(table, epochs):
    from monai.networks.nets import DenseNet121
    from sklearn.metrics import roc_auc_score

    torch.manual_seed(0)
    rows = rows_of(table)
    positive = max(row["label"] for row in rows)
    fixed = [*loading(32, 1.0, (32,) * 3), transforms.ScaleIntensityRanged("image", -1000, 400, -1, 1, clip=True)]
    random = [
        *(transforms.RandFlipd("image", 0.5, axis) for axis in range(3)),
        transforms.RandAffined("image", prob=0.5, rotate_range=(0, 0, 0.35), translate_range=1, scale_range=0.05),
    ]
    data = {
        split: CacheDataset(
            [files(row) | {"y": int(row["label"] == positive)} for row in rows if row["split"] == split],
            transforms.Compose(steps).set_random_state(0),
            num_workers=os.cpu_count(),
            progress=False,
        )
        for split, steps in (("train", fixed + random), ("val", fixed))
    }
    val = next(iter(DataLoader(data["val"], batch_size=len(data["val"]))))
    network = DenseNet121(spatial_dims=3, in_channels=1, out_channels=2).to(memory_format=torch.channels_last_3d)
    half = torch.cpu._is_avx512_bf16_supported() and bf16_is_right(network, val["image"].as_tensor()[:BATCH])
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    loader = DataLoader(data["train"], batch_size=BATCH, shuffle=True, drop_last=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, int(epochs) * len(loader))
    for _ in range(int(epochs)):
        for batch in loader:
            with torch.autocast("cpu", enabled=half):
                F.cross_entropy(network.train()(batch["image"].as_tensor()), batch["y"]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    with torch.no_grad():
        auc = roc_auc_score(val["y"], network.eval()(val["image"].as_tensor()).diff()[:, 0])
    print(json.dumps({"precision": "bf16" if half else "fp32", "auc": auc}))


def predict(table, run):
    from voxwise.experts.storage import load_model

    model = load_model(Path(run), torch.device("cpu"))
    settings = model.card.inputs
    assert not settings.radiomics, "this script measures no masks"
    rows = list(map(files, rows_of(table)))
    data = Dataset(rows, transforms.Compose(loading(32, settings.spacing[::-1], settings.shape[::-1])))
    logits = []
    with torch.no_grad():
        for batch in DataLoader(data, batch_size=BATCH, num_workers=os.cpu_count() if len(rows) > 1 else 0):
            x = batch["image"].as_tensor().float().transpose(2, 4)
            present = torch.ones(len(x), 1, dtype=torch.bool)
            logits.append(sum(network(network.scaled(x), present) for network in model.networks()))
    print(json.dumps(torch.cat(logits).diff()[:, 0].tolist()))


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
