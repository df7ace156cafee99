"""What a user can ask for. Flags, TOML files and help all come from these models.

`None` means automatic. `planning` resolves a request into a `Plan`, whose values are written to `recipe.toml`.
"""

import math
import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import tomli_w
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.core.migration import migrated_recipe

Modality = Literal["ct", "mr", "pet", "adc", "other"]
Intensity = Literal["cohort", "zscore", "minmax", "fixed"]


def _listed(value: Any) -> Any:
    """Lets Python callers give one string, or a dict, where the command line repeats a flag."""
    if isinstance(value, dict):
        return [
            f"{key}={','.join(map(str, item)) if isinstance(item, list | tuple) else item}"
            for key, item in value.items()
        ]
    return [str(value)] if isinstance(value, str | Path) else value


def _split_at_commas(items: list[str]) -> list[str]:
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


Repeated = Annotated[list[str], BeforeValidator(_listed)]
Size = Annotated[int, Field(ge=1)]
Length = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Part = TypeVar("Part", bound="Settings")


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            lines = [
                f"{item['loc'][0]}: {'no such setting' if item['type'] == 'extra_forbidden' else item['msg']}"
                for item in error.errors()
            ]
            raise InputError("These settings cannot be used:\n" + "\n".join(lines)) from None

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def filled(self, **automatic: Any) -> Self:
        """These settings, with each that is still automatic taken from `automatic`."""
        chosen = {name: value for name, value in automatic.items() if getattr(self, name) is None}
        return self.checked(**(self.given() | chosen))

    def part(self, kind: type[Part]) -> Part:
        return kind(**self.model_dump(include=set(kind.model_fields)))


class Columns(Settings):
    """Where a table keeps each role. A value is a column's name or a template such as `{id}/t2.nii.gz`."""

    case: str | None = None
    """The unique name of each case."""
    patient: str | None = None
    """The patient. One patient's rows never straddle a split."""
    label: str | None = None
    """The class, grade or number to predict."""
    time: str | None = None
    """For survival: how long each case was followed, until the event or until it was last seen."""
    event: str | None = None
    """For survival: whether the event happened, as 1 or 0, yes or no, dead or alive."""
    image: Repeated = []
    """The scan. Repeat as PHASE=... for several phases."""
    mask: Repeated = []
    """The lesion's segmentation. PHASE=... gives one phase its own, as for points and boxes."""
    mask_value: str | None = None
    """The lesion's value or segment name in the mask: a column, a template, a constant, a list such as 1,2, or all."""
    point: Repeated = []
    """A 3D Slicer point file, which names its own frame."""
    point_lps: Repeated = []
    """The lesion's centre, 'x y z' in LPS millimetres (DICOM, ITK)."""
    point_ras: Repeated = []
    """The lesion's centre in RAS millimetres (NIfTI)."""
    point_voxel: Repeated = []
    """The lesion's centre as voxel indices, from 0."""
    box_lps: Repeated = []
    """Two opposite corners, 'x y z x y z', in LPS millimetres."""
    box_ras: Repeated = []
    """Two opposite corners in RAS millimetres."""
    box_voxel: Repeated = []
    """The first and the last voxel of the box, from 0."""
    split: str | None = None
    """Each row's part: train, val or test. Default: the column that holds those words; `none` for no split."""
    fold_column: str | None = None
    """Each row's cross-validation fold."""
    site: str | None = None
    """The hospital or scanner."""
    clinical: Annotated[Repeated, AfterValidator(_split_at_commas)] = []
    """Columns to learn from, as age,sex. NAME=COLUMN reads one under another heading, NAME=VALUE for one case."""
    classes: Repeated = []
    """Group label values as NAME=VALUE,VALUE, once a class, or list grades in order. Other rows are left out."""
    distinct_patients: bool = False
    """Equal ids in DICOM headers, or in an earlier run, only coincide and belong to different people."""
    skip_invalid: bool = False
    """Leave out rows that cannot be read, and list them, rather than stopping."""


class Preparation(Settings):
    """How a case becomes a tensor. Triples are (D, H, W): along the body, front to back, right to left."""

    phases: Annotated[list[str] | None, BeforeValidator(_listed)] = None
    """The phases to use, as a,b. Default: all."""
    modality: Repeated = []
    """ct, mr, pet, adc or other; PHASE=... for one phase. Default: from the headers, the phase's name or the values."""
    region: Literal["lesion", "whole", "foreground"] | None = None
    """Classify a marked lesion, the whole scan, or a two-valued scan's foreground. Default: as the data allows."""
    crop: Literal["fitted", "fixed", "box"] | None = None
    """fixed cuts the same mm around every lesion; fitted (the default) zooms for an outlier; box stretches its box."""
    shape: tuple[Size, Size, Size] | None = None
    """The network's input in voxels."""
    crop_shape: tuple[Size, Size, Size] | None = None
    """The stored crop: the input, and a border for augmentation."""
    spacing: tuple[Length, Length, Length] | None = None
    """The voxel size in mm. Setting it makes the crop fixed."""
    box_margin: tuple[Amount, Amount, Amount] = (2, 16, 16)
    """Scan voxels added on each side of a box crop."""
    intensity: Intensity | None = None
    """One scale fitted to the training cases (CT, PET, maps), each crop by itself (MR: zscore), or a fixed one."""
    intensity_scale: tuple[float, Length] = (0, 1)
    """The offset and divisor of fixed intensities."""
    measurements: Literal["radiomics", "none"] = "radiomics"
    """Learn from the shape, intensity and texture of each phase and segment too."""
    encoder: Annotated[str | None, BeforeValidator(lambda path: path and os.fspath(path))] = None
    """Learn from a frozen encoder too: dinov2, a folder with its weights, or none. Default: with --effort best."""
    segment_channels: bool = True
    """Show the network each segment of the mask, where every training case has the same several."""
    align: bool = True
    """Correct breathing between phases that share a region."""

    @field_validator("phases")
    @classmethod
    def _phase_names(cls, phases: list[str] | None) -> list[str] | None:
        return _split_at_commas(phases or []) or None

    @field_validator("shape", "crop_shape")
    @classmethod
    def _within_limit(cls, shape: tuple[int, int, int] | None) -> tuple[int, int, int] | None:
        if shape and math.prod(shape) > limits.CROP_VOXELS:
            raise ValueError(f"more than {limits.CROP_VOXELS:,} voxels")
        return shape


class Architecture(Settings):
    """Which network. A model refuses an option that it does not have."""

    model: str = "auto"
    """A name from `voxwise models`, or none for no network. snn-NAME shares that backbone across phases."""
    width: Annotated[float, Field(gt=0, le=8)] = 1.0
    """A factor on every layer's channels. On a CPU, training narrows the papers' networks unless this is given."""
    fusion: Literal["channels", "siamese", "separate"] | None = None
    """Phases as channels, through one shared backbone, or through one backbone each."""
    merge: Literal["apsm", "concat", "recurrent"] | None = None
    """How the phases' features are joined. concat is the ablation without APSM."""
    branches: Literal["both", "cnn", "transformer"] | None = None
    """DR-Former's branches."""
    bcim: bool | None = None
    """DR-Former's cross-resolution gates."""
    attention: Literal["grid", "window", "reduction", "pyramid", "cam", "self", "none"] | None = None
    """DR-Former: grid, window, reduction or pyramid. CdTransformer and the ResNets: cam or self."""
    feed_forward: Literal["idfn", "ffn"] | None = None
    """The second half of a CdTransformer block."""
    convolution: Literal["3d", "2.5d", "acs", "dynamic"] | None = None
    """ResNets: 3d, 2.5d or acs. DR-Former: 3d, or dynamic for kernels conditioned on the phase."""


class Augmentation(Settings):
    """Random changes to training cases."""

    flips: bool | None = None
    """Mirror the cases. Default: lesions always, whole scans where the training cases show that it is harmless."""
    flip_axes: Annotated[str, Field(pattern="^d?h?w?$")] = "dhw"
    """Which axes are mirrored; w is left to right."""
    test_flips: bool = True
    """Predict from the mean over up to four of the mirrored views that were trained on."""
    turns: bool | None = None
    """Swap flip axes of equal size and spacing: the two in plane, or with tilt all three. Default: where harmless."""
    rotation: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest rotation in the axial plane, in degrees."""
    tilt: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest rotation out of the axial plane, in degrees."""
    zoom: Share = 0.05
    """The largest change of scale."""
    shift: Share = 0.04
    """The largest shift, as a share of the input."""
    warping: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of cases that are rotated and scaled. The others stay as sharp as they will be in prediction."""
    noise: Amount = 0.0
    """The standard deviation of added Gaussian noise, in scaled intensities."""
    erasing: Share = 0.0
    """The chance that a random box is blanked."""
    filling: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The chance that other cases' tissue fills what lies beyond a lesion's scan, so that its edge tells nothing."""
    phase_dropout: Share = 0.1
    """The chance that each phase is hidden. One always stays."""

    @property
    def mirrored(self) -> str:
        return self.flip_axes if self.flips else ""


class Schedule(Settings):
    """How the network is fitted and validated."""

    init: Annotated[str | None, BeforeValidator(lambda path: path and os.fspath(path))] = None
    """Start from this run's weights. It may have other phases and classes."""
    pretrained: Annotated[str | None, BeforeValidator(lambda path: path and os.fspath(path))] = None
    """2D weights for resnet18, resnet50 or dinov2: hub for the usual ones, a hub model's name, or a folder."""
    effort: Literal["quick", "standard", "best"] = "standard"
    """quick trains for a third as long. best trains three times the networks, and adds the encoder."""
    repeats: Annotated[int, Field(ge=1, le=100)] | None = None
    """Networks for each fold, whose logits are averaged."""
    folds: Annotated[int, Field(ge=1, le=100)] | None = None
    """Folds by patient. Default: 5, or one model where the table has val rows."""
    epochs: Size | None = None
    """Passes over the training cases."""
    batch: Annotated[int, Field(ge=2)] | None = None
    """Cases a step."""
    optimizer: Literal["muon", "adamw", "adam"] | None = None
    """muon orthogonalises the kernels' updates; adam adds the weight decay to the gradient. Default: the model's."""
    learning_rate: Length | None = None
    """The peak learning rate."""
    chain_bias: Amount = 1.5
    """The starting bias of BatchNorm in SDR-Former's layers that no shortcut passes. The paper's is 0."""
    weight_decay: Amount = 0.05
    """Applies to kernels and matrices."""
    decay: Literal["cosine", "steps", "constant"] = "cosine"
    """steps: a tenth at half, and again at three quarters, of the epochs."""
    warmup: Share = 0.15
    """The share of training over which the learning rate rises."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Draw rare classes more often: 0 not at all, 1 as often as the others. Probabilities keep the true shares."""
    mixup: Amount | None = None
    """Blend pairs of cases and their labels, in shares from Beta(mixup, mixup); 0 for none. Default: the model's."""
    outlining: Amount | None = None
    """The weight of a side task, in which the network marks the lesion. It needs masks. Default: the model's."""
    label_smoothing: Share = 0.0
    """The share of each target that is spread over all classes."""
    gradient_clip: Amount = 1.0
    """The largest gradient norm. 0 turns clipping off."""
    keep: Literal["last", "best"] = "last"
    """Which epoch's weights. best is by AUC or concordance on val rows, and needs them."""
    cccl: Literal["off", "pretrain", "joint"] = "off"
    """Class-consistent contrastive learning: before cross-entropy (the paper), or beside it."""
    cccl_epochs: Size | None = None
    """Epochs of CcCL pre-training. Default: a quarter of the epochs."""
    cccl_temperature: Length = 0.2
    """The temperature of the contrastive loss."""
    cccl_weight: Length = 0.2
    """The contrastive loss's weight beside cross-entropy."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights, batches and augmentation."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """Seeds the folds, so that runs with different seeds stay paired."""


class Decision(Settings):
    """What is predicted, and how probabilities become a predicted class."""

    task: Literal["classes", "ordinal", "continuous", "survival"] | None = None
    """Unordered classes (the default), ordered grades, a number, or the time to an event."""
    horizon: Length | None = None
    """For survival: the time at which it is predicted, in the unit of --time. Default: near the median time."""
    positive: str | None = None
    """Of two classes, the one to detect."""
    threshold: Literal["prevalence", "youden", "half"] = "prevalence"
    """The operating point's rule, fitted on held-out training predictions. half predicts the likeliest class."""
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    """Set the operating point to find this share of positive cases."""


class Recipe(Decision, Schedule, Augmentation, Architecture, Preparation, Columns):
    """All settings of a run, under one flat set of names."""

    @classmethod
    def read(cls, recipe: str | Path | None, /, **overrides: Any) -> Self:
        """A shipped recipe or a TOML file, with `overrides` on top."""
        stated = {} if recipe is None else migrated_recipe(read_toml(recipe, "recipes"))
        # What a run resolved from one setting gives way when that setting is changed.
        outranked = ["epochs", "cccl_epochs", "repeats"] if "effort" in overrides else []
        if "effort" in overrides and stated.get("encoder") == "none":
            outranked.append("encoder")
        if "modality" in overrides and stated.get("modality"):
            outranked.append("intensity")
        return cls.checked(**{name: value for name, value in stated.items() if name not in outranked} | overrides)

    def to_toml(self) -> str:
        sections = []
        for kind in reversed(Recipe.__bases__):
            values = self.model_dump(include=set(kind.model_fields), exclude_none=True)  # type: ignore[attr-defined]
            kept = {name: value for name, value in values.items() if value != []}
            sections.append(f"# {kind.__name__}\n{tomli_w.dumps(kept)}")
        return "\n".join(sections)


def read_toml(name: str | Path, shelf: str) -> dict[str, Any]:
    """A TOML file that ships in the package's folder `shelf`, or the user's own."""
    shipped = {item.name.removesuffix(".toml"): item for item in (resources.files("voxwise") / shelf).iterdir()}
    file = shipped.get(str(name), Path(name))
    if not file.is_file():
        raise InputError(f"{name} is neither a file nor one of the {shelf}: {', '.join(sorted(shipped))}.")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None
