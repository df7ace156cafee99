"""Plans for tests of the parts that read one."""

from voxwise.core.plan import InputPlan, NetworkPlan


def input_plan(phases=("image",), shape=(8, 8, 8), modality="ct", intensity="cohort", **settings):
    usual = {"region": "lesion", "outline": "point", "crop": "fixed", "crop_shape": shape, "spacing": (1, 1, 1)}
    usual |= {"box_margin": (2, 16, 16), "intensity_scale": (0, 1), "align": False, "radiomics": False}
    named = [{"name": name, "modality": modality, "intensity": intensity} for name in phases]
    return InputPlan(phases=named, shape=shape, **usual | settings)


def network_plan(**settings):
    usual = {"shape": (8, 8, 8), "crop_shape": (8, 8, 8), "spacing": (1, 1, 1), "flips": False, "turns": False}
    usual |= {"rotation": 0, "tilt": 0, "repeats": 1, "epochs": 1, "batch": 4, "optimizer": "adamw"}
    return NetworkPlan(**usual | {"learning_rate": 1e-3, "mixup": 0.3, "outlining": 0} | settings)
