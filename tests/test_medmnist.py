import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from published import write_archive
from sklearn.metrics import roc_auc_score

import voxwise
from voxwise import InputError
from voxwise.api.cohorts import read_for_training
from voxwise.core.recipe import Recipe
from voxwise.datasets import medmnist

SMALL = {"width": 0.125, "epochs": 2, "batch": 4}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small archive on loopback as if it were the official vessel file."""
    (tmp_path / "served").mkdir()
    write_archive(file := tmp_path / "served/vesselmnist3d.npz")
    httpd = http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=file.parent)
    )
    threading.Thread(target=httpd.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(medmnist, "ADDRESS", f"http://127.0.0.1:{httpd.server_port}/{{file}}")
    monkeypatch.setitem(
        medmnist.OFFICIAL,
        "vessel",
        medmnist.Official("vessel aneurysm", (hashlib.md5(file.read_bytes()).hexdigest(), "0" * 32)),
    )
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_a_set_is_downloaded_once_and_scored_as_the_official_evaluator_does(server, tmp_path):
    run = voxwise.train(
        "medmnist:vessel", tmp_path / "run", cache=tmp_path / "cache", recipe="medmnist-baseline", **SMALL
    )
    (result,) = (run.path / "medmnist").glob("*_test_*")
    scores, labels = pd.read_csv(result, header=None, index_col=0), np.arange(8) % 2
    auc, accuracy = roc_auc_score(labels, scores[2]), ((scores[2] > 0.5) == labels).mean()
    assert (result.name, scores.index.tolist()) == (
        f"vesselmnist3d_test_[AUC]{auc:.3f}_[ACC]{accuracy:.3f}@run.csv",
        list(range(8)),
    )
    assert run.metrics["val"]["auc"]["value"] == pytest.approx(
        max(epoch["held_out_auc"] for epoch in run.record["history"][0])
    )
    (tmp_path / "served/vesselmnist3d.npz").unlink()
    assert medmnist.read_cohort(medmnist.download("vessel", tmp_path / "cache")).benchmark == "vesselmnist3d"


def test_a_failed_download_says_where_to_put_the_file(server, tmp_path):
    (tmp_path / "served/vesselmnist3d_64.npz").write_bytes(b"something else")
    with pytest.raises(InputError, match="checksum is wrong"):
        medmnist.download("vessel-64", tmp_path)
    server.shutdown()
    server.server_close()
    with pytest.raises(
        InputError, match=rf"Fetch http://127.*npz and save it as {tmp_path}/medmnist/vesselmnist3d.npz"
    ):
        medmnist.download("vessel", tmp_path)
    assert list((tmp_path / "medmnist").iterdir()) == []


def test_any_other_archive_is_taken_as_stored(tmp_path):
    arrays = write_archive(tmp_path / "vesselmnist3d.npz")
    checked = read_for_training(medmnist.read_cohort(tmp_path / "vesselmnist3d.npz"), Recipe(), tmp_path)
    assert checked.classes == ("0", "1")
    assert np.array_equal(checked.crops.voxels[8:16, 0], arrays["val_images"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros(3)}, "not train_images"),
        ({"train_images": np.zeros((4, 28, 28)), "train_labels": np.zeros(4)}, "3D volumes"),
        ({"train_images": np.zeros((4, 8, 8, 8)), "train_labels": np.zeros((4, 14))}, "one whole number"),
        ({"train_images": np.array([{}]), "train_labels": np.zeros(1)}, "not an archive"),
    ],
)
def test_an_archive_of_another_form_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        medmnist.read_cohort(tmp_path / "a.npz")


def test_an_official_file_is_known_by_its_checksum(shared):
    cohort = medmnist.read_cohort(shared / "medmnist/vesselmnist3d.npz")
    assert (cohort.classes, len(cohort.cases)) == (("vessel", "aneurysm"), 1908)
