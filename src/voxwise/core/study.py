"""A study: named variations of a recipe."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from voxwise.core.errors import InputError
from voxwise.core.recipe import Settings, read_toml

_MOST_RUNS = 1000


class Study(Settings):
    title: str = ""
    recipe: str | None = None
    seeds: list[int] = Field([0], min_length=1)
    settings: dict[str, Any] = {}
    """Shared by every arm."""
    arms: dict[str, dict[str, Any]] = {}
    """Settings by the arm's name. The first arm is the one that the others are tested against."""
    grid: dict[str, list[Any] | str] = {}
    """Values for each setting; every combination is an arm. `phases = "subsets"` is every subset of the phases."""

    @classmethod
    def read(cls, name: str | Path) -> Self:
        return cls.checked(**read_toml(name, "studies"))

    def expanded(self, phases: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Each arm crossed with the grid."""
        axes = []
        for name, values in self.grid.items():
            if (name, values) == ("phases", "subsets") and len(phases) < 10:
                values = [
                    list(subset)
                    for size in range(len(phases), 0, -1)
                    for subset in itertools.combinations(phases, size)
                ]
            if isinstance(values, str):
                raise InputError(
                    f'The grid needs a list of values for {name}, or phases = "subsets" with under ten phases.'
                )
            axes.append([(name, value) for value in values])
        arms = {}
        for (title, own), *chosen in itertools.product((self.arms or {"": {}}).items(), *axes):
            labels = [
                " + ".join(value) if name == "phases" and isinstance(value, list) else f"{name} {value}"
                for name, value in chosen
            ]
            arms[", ".join(filter(None, [title, *labels]))] = own | dict(chosen)
            if len(arms) * len(self.seeds) > _MOST_RUNS:
                raise InputError(f"The study has more than the limit of {_MOST_RUNS} runs.")
        if not arms or "" in arms:
            raise InputError("A study needs [arms.NAME] tables or a [grid].")
        return arms
