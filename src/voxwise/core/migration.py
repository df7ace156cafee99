"""What earlier releases stored, in today's form. This is the only place that knows formats 1 and 2.

It works on plain JSON and arrays, so it goes on meaning the same when the classes that read its result change.
"""

from typing import Any

Json = dict[str, Any]
Arrays = dict[str, Any]

_EARLY_MEASUREMENTS = ("contents", "mask", "box", "thickness")
_EDGES = ["log_short_edge", "log_middle_edge", "log_long_edge"]
_SIZES = {"box": _EDGES, "mask": [*_EDGES, "log_volume"], "contents": [*_EDGES, "log_volume"]}
_PLACES = {"contents": ["crop"], "thickness": ["depth", "blurred_1", "blurred_2"]}
_MEASUREMENT_ARRAYS = {
    "sizes": "scales",
    "regression": "regression",
    "network.head.measured.0.weight": "hidden.weight",
    "network.head.measured.0.bias": "hidden.bias",
    "network.head.measured.2.weight": "output.weight",
}


def migrated_recipe(recipe: Json) -> Json:
    """A run's `recipe.toml`, of any format."""
    return recipe | {"measurements": "radiomics"} if recipe.get("measurements") in _EARLY_MEASUREMENTS else recipe


def early_files(card: Json) -> dict[str, str]:
    """The files of a model in format 1 or 2, one for each network, with their checksums."""
    return {f"fold-{index}.safetensors": digest for index, digest in enumerate(card["weights"])}


def migrated_model(card: Json, networks: list[Arrays]) -> tuple[Json, list[Arrays], dict[str, int | None]]:
    """From `model.json` in format 1 or 2 and its files: the card and each fold's arrays in format 3, and the
    checksums of the training scans with the fold that held each out.
    """
    card = _format_1_as_2(card) if card["format"] == 1 else card
    settings, repeats = card["preparation"], card["repeats"]
    phases, measured = settings["phases"], settings["measurements"]
    architecture = card["architecture"] | {"model": card["architecture"]["model"].replace("auto", "compact")}
    columns = _SIZES.get(measured, []) + [
        f"{phase}.{place}.{name}"
        for phase in phases
        for place in _PLACES.get(measured, [])
        for name in ("mean", "sd", "max")
    ]

    folds: list[Arrays] = [{} for _ in range(len(networks) // repeats)]
    experts: Json = {"network": []} | ({"measurements": []} if columns else {})
    for index, (arrays, mirrors) in enumerate(zip(networks, card["mirrors"], strict=True)):
        fold, repeat = divmod(index, repeats)
        experts["network"].append({"kind": "network", "architecture": architecture, "mirrors": mirrors})
        if columns:
            experts["measurements"].append({"kind": "early measurements", "columns": columns})
        for name, array in arrays.items():
            if name in _MEASUREMENT_ARRAYS:
                folds[fold][f"measurements/{repeat}/{_MEASUREMENT_ARRAYS[name]}"] = array
            else:
                own = array[:, None].repeat(len(phases), 1) if name == "intensity" else array
                folds[fold][f"network/{repeat}/{name}"] = own

    familiar = card["familiar"]
    migrated = {
        "format": 3,
        "voxwise": card["voxwise"],
        "task": {"kind": "classes", "classes": card["classes"]},
        "inputs": _inputs(settings),
        "folds": len(folds),
        "experts": experts,
        # The size was added to a network's logits, and only a regression was averaged with them.
        "blend": {
            "weights": dict.fromkeys(experts, 0.5 if measured in _PLACES else 1),
            "calibration": card["calibration"] | {"kind": "temperature"},
        },
        "baseline": card["baseline"],
        "baseline_calibration": card["baseline_calibration"] | {"kind": "temperature"},
        "training_range": {
            "modalities": dict.fromkeys(phases, familiar["modalities"]),
            "diameters": familiar["diameters"],
            "levels": dict.fromkeys(phases, familiar["levels"]) if familiar["levels"] else {},
        },
        "synthetic": card.get("synthetic", False),
    }
    return migrated, folds, card.get("scans", {})


def _inputs(settings: Json) -> Json:
    kept = ("region", "crop", "shape", "crop_shape", "box_margin", "intensity_scale", "align")
    outline = {"contents": "mask", "mask": "mask", "box": "box"}.get(settings["measurements"], "point")
    scale = {"modality": settings["modality"], "intensity": settings["intensity"]}
    return {name: settings[name] for name in kept} | {
        "phases": [{"name": name} | scale for name in settings["phases"]],
        "outline": "whole" if settings["region"] == "whole" else outline,
        "foci": "nearby",
        "suv": False,
        "spacing": (2, 1, 1) if settings["crop"] == "box" else settings["spacing"],
        "radiomics": False,
    }


def _format_1_as_2(card: Json) -> Json:
    """It had one network a fold and no mirrored views, and its `auto` was the network that is now `resnet8`."""
    architecture = card["architecture"] | {"model": card["architecture"]["model"].replace("auto", "resnet8")}
    return card | {"architecture": architecture, "repeats": 1, "mirrors": [""] * len(card["weights"])}
