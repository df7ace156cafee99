"""From 3D CT or MR scans and a spreadsheet of labels to a cross-validated, explained classifier."""

from importlib import import_module
from typing import Any

from voxwise.core.errors import InputError

# Imported on first use, so that `voxwise --help` does not wait for PyTorch.
_HOMES = {
    "check": "api.check",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "explain": "api.explain",
    "features": "api.features",
    "import_dicom": "api.importing",
    "import_lidc": "api.importing",
    "import_lld_mmri": "api.importing",
    "study": "api.study",
    "create_model": "nets.catalogue",
    "demo": "api.demo",
    "load": "api.predict",
    "models": "api.models",
    "predict": "api.predict",
    "read_scan": "api.read_scan",
    "train": "api.train",
}
__all__ = ["InputError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("voxwise")
    if name not in _HOMES:
        raise AttributeError(f"module 'voxwise' has no attribute '{name}'")
    return getattr(import_module(f"voxwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
