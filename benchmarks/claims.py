"""The papers' central claims on two real multi-phase cohorts: python benchmarks/claims.py RUNS DATA

DATA is as for cohorts.py. The script runs whatever studies the folder RUNS lacks, and writes the tables into
docs/claims.md. It takes about two core-hours with bf16.
"""

import sys
from pathlib import Path

import pandas as pd
import tomli_w
from cohorts import COHORTS
from common import publish, train_missing, with_absolute_paths

import voxwise
from voxwise.io.run import Run
from voxwise.reporting.study_table import intervals
from voxwise.statistics.bootstrap import with_interval

SETTINGS = {"acdc": {"mask_value": "all"}, "glioma": {}}
ALONE = {"measurements": "none", "device": "cpu"}
OTHER = {"acdc": "glioma", "glioma": "acdc"}
# Each arm's settings, and the paper's own difference in AUC from its whole model.
PARTS = {
    "phases as channels": ({"fusion": "channels"}, "CT -0.013 to -0.023; MR +0.016 to -0.017"),
    "without APSM": ({"merge": "concat"}, "CT -0.003; MR -0.012"),
    "without BCIM": ({"bcim": False}, "CT -0.017; MR -0.002"),
    "CNN branch alone": ({"branches": "cnn"}, "CT -0.044; MR -0.031"),
    "Transformer branch alone": ({"branches": "transformer"}, "CT -0.062; MR -0.018"),
}
PAPERS = {name: paper for name, (_, paper) in PARTS.items()} | {
    "started from the other cohort": "CT +0.018; MR -0.019",
    "with CcCL": "+0.006 to +0.040 on five sets",
}
ONE_PHASE = "CT -0.057 to -0.093"


def study(runs, name, table, cohort, model, arms, **settings):
    (runs / f"{name}.toml").write_text(tomli_w.dumps({"arms": arms}))
    settings |= SETTINGS[cohort] | ALONE | {"model": model}
    return voxwise.study(runs / f"{name}.toml", table, runs / name, **settings)


def bare(runs, data, cohort, model):
    out = runs / f"{cohort}-bare-{model}"
    if not (out / "report.html").is_file():
        voxwise.train(data / cohort / "cases.csv", out, model=model, **ALONE, **SETTINGS[cohort])
    return Run(out)


def sdr_former(runs, data, cohort):
    arms = {"whole": {}} | {name: settings for name, (settings, _) in PARTS.items()}
    arms["started from the other cohort"] = {"init": str(bare(runs, data, OTHER[cohort], "sdr-former").path)}
    return study(runs, f"{cohort}-claims", data / cohort / "cases.csv", cohort, "sdr-former", arms)


def phases(runs, data, cohort):
    """On the cases that have every phase, and on the crop that several phases get."""
    rows, table = with_absolute_paths(data / cohort / "cases.csv"), runs / f"{cohort}-complete.csv"
    complete = (rows.filter(like="image_") != "").all(axis=1)
    rows[complete].to_csv(table, index=False)
    recipe = bare(runs, data, cohort, "sdr-former").recipe
    arms = {"whole": {}} | {f"`{phase}` alone": {"phases": phase} for phase in recipe.phases}
    return study(runs, f"{cohort}-phases", table, cohort, "sdr-former", arms, shape=recipe.shape)


def cdtransformer(runs, data, cohort):
    arms = {"whole": {}, "with CcCL": {"cccl": "pretrain"}}
    return study(runs, f"{cohort}-cdtransformer", data / cohort / "cases.csv", cohort, "cdtransformer", arms)


def claims(runs, data):
    titles = {sdr_former: "SDR-Former", phases: "SDR-Former, on complete cases", cdtransformer: "CdTransformer"}
    for make, title in titles.items():
        for cohort in SETTINGS:
            table = make(runs, data, cohort)
            differences = intervals(table, "auc_difference", signed=True)
            for arm, area, difference in zip(table["arm"], intervals(table, "auc"), differences, strict=True):
                if arm == "whole":
                    yield cohort, f"**{title}**", area, "", ""
                else:
                    yield cohort, arm, area, difference, PAPERS.get(arm, ONE_PHASE)


def networks(runs, data):
    for cohort in SETTINGS:
        default = Run(runs / f"{cohort}-standard-0").metrics_by_expert["network"]["cv"]["auc"]
        own = [bare(runs, data, cohort, model) for model in ("sdr-former", "cdtransformer")]
        cells = (f"{with_interval(run.metrics['cv']['auc'])}, {run.record['minutes']:.1f} min" for run in own)
        yield cohort, with_interval(default), *cells


if __name__ == "__main__":
    runs, data = (Path(folder).resolve() for folder in sys.argv[1:])
    runs.mkdir(parents=True, exist_ok=True)
    train_missing({runs / f"{name}-standard-0": (data / name / "cases.csv", *COHORTS[name]) for name in SETTINGS})
    rows = pd.DataFrame(claims(runs, data)).sort_values(0, kind="stable").itertuples(index=False)
    publish("claims", ["cohort", "arm", "AUC", "less the whole model's", "in the paper"], rows, "claims.md")
    publish("networks", ["cohort", "default network", "SDR-Former", "CdTransformer"], networks(runs, data), "claims.md")
