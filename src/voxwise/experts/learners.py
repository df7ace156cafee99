"""Learners for a table of features: a row a case, with NaN for what is missing.

scikit-learn fits them, and what it finds is kept as plain arrays. Prediction is written once, in operations that
NumPy and PyTorch share, so the code that scores a case is also the code that is exported to ONNX. Its inputs are
float32, and nothing is summed in floating point ahead of a tree, so every runtime takes the same side of a split.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from voxwise.core.arrays import Array, library_of
from voxwise.tasks.response import Response

QUANTILES = 17
TREES = 300
_SIGNIFICANT_BITS = 14  # about four digits: what differs only beyond them is rounding error, not a rank
_RIDGE = 10.0  # C times the number of features
# These three bound the time, the file and the ONNX graph of a forest on a large table.
_MOST_LEAVES = 250
_MOST_DEPTH = 24
_MOST_FEATURES_A_SPLIT = 200
_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class _Stored:
    """A learner whose fields are arrays and whole numbers."""

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: np.array(getattr(self, field.name), order="C") for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: array if array.ndim else int(array) for name, array in arrays.items()})

    def as_tensors(self) -> Self:
        """The same learner for torch tensors."""
        import torch

        tensors = {name: torch.from_numpy(array) for name, array in self.arrays().items() if array.ndim}
        # ONNX gathers by 64-bit indices only.
        return replace(self, **{name: own if own.is_floating_point() else own.long() for name, own in tensors.items()})


@dataclass(frozen=True, eq=False)
class Ranks(_Stored):
    """Replaces each value by its rank in the training rows, scaled to a mean of 0 and a spread of about 1.

    Ranks are interpolated between a few quantiles of each column, so a small change in a value is a small change in
    its rank, even where training values were tied. A missing or infinite value gets the mean rank.
    """

    quantiles: Array  # (QUANTILES, F)
    ranks: Array  # (QUANTILES, F)

    @classmethod
    def fit(cls, x: np.ndarray) -> Self:
        mantissa, exponent = np.frexp(_float32(x))
        x = np.ldexp(np.round(mantissa * 2**_SIGNIFICANT_BITS), exponent - _SIGNIFICANT_BITS)
        x[~np.isfinite(x)] = np.nan
        x.sort(axis=0)  # NaN goes last
        known = np.maximum(np.isfinite(x).sum(axis=0), 1)
        places = np.round(np.linspace(0, 1, QUANTILES)[:, None] * (known - 1)).astype(int)
        quantiles = np.take_along_axis(x, places, axis=0)
        # Tied values share the middle of their ranks.
        balance = np.stack([(x < row).sum(axis=0) - (x > row).sum(axis=0) for row in quantiles])
        return cls(np.nan_to_num(quantiles), (math.sqrt(3) * balance / known).astype(np.float32))

    def transform(self, x: Array) -> Array:
        return _by_rows(self._transform, x)

    def share_below(self, x: np.ndarray) -> np.ndarray:
        """About what share of the training rows has a lower value, counting ties as half."""
        within = (self.transform(x) / math.sqrt(3) + 1) / 2
        return np.select([x < self.quantiles[0], x > self.quantiles[-1]], [0, 1], within)

    def _transform(self, x: Array) -> Array:
        xp = library_of(x)
        known = xp.abs(x) < math.inf
        x = xp.minimum(xp.maximum(xp.where(known, x, 0), self.quantiles[0]), self.quantiles[-1])
        below, columns = (x[:, None] > self.quantiles[1:-1]).sum(1), xp.arange(x.shape[1])
        low, high = self.quantiles[below, columns], self.quantiles[below + 1, columns]
        first, last = self.ranks[below, columns], self.ranks[below + 1, columns]
        share = (x - low) / xp.where(high > low, high - low, 1)
        return xp.where(known, first + share * (last - first), 0)


@dataclass(frozen=True, eq=False)
class Linear(_Stored):
    """Ridge regression on ranks."""

    weights: Array  # (F, outputs)
    intercepts: Array  # (outputs,)

    @classmethod
    def fit(cls, x: np.ndarray, response: Response, freedom: np.ndarray, ridge: float = _RIDGE) -> Self:
        """The columns share a prior variance of `ridge` in proportion to `freedom`; one with none gets no weight.

        With equal shares this is scikit-learn's C = ridge / columns.
        """
        used = np.flatnonzero((freedom > 0) & (np.ptp(x, axis=0) > 0))
        scales = np.sqrt(freedom[used] / freedom[used].mean(dtype=float)) if len(used) else used
        found, intercepts = response.linear(x[:, used] * scales, ridge / max(len(used), 1))
        weights = np.zeros((x.shape[1], response.outputs))
        weights[used] = found * scales[:, None]
        return cls(_float32(_centred(weights)), _float32(_centred(intercepts)))

    def logits(self, x: Array) -> Array:
        return x @ self.weights + self.intercepts

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return x[..., None] * self.weights


@dataclass(frozen=True, eq=False)
class Forest(_Stored):
    """Extremely randomised trees (Geurts et al., 2006) on ranks.

    The nodes of all trees are numbered together. A leaf is its own child, so every case takes `depth` steps down
    every tree.
    """

    roots: Array  # (trees,)
    features: Array  # (nodes,)
    thresholds: Array  # (nodes,)
    children: Array  # (2 * nodes,): each node's left child, then its right one, for values above the threshold
    values: Array  # (nodes, outputs)
    depth: int
    logarithmic: int  # whether the outputs are the logarithms of the values

    @classmethod
    def fit(cls, x: np.ndarray, response: Response, seed: int) -> Self | None:
        grown = response.forest(
            np.asfortranarray(x),
            n_estimators=TREES,
            max_features=min(math.ceil(x.shape[1] / 5), _MOST_FEATURES_A_SPLIT),
            min_samples_leaf=max(2, len(x) // _MOST_LEAVES),
            max_depth=_MOST_DEPTH,
            random_state=seed,
            n_jobs=-1,
        )
        return cls.from_trees(*grown, response.logarithmic) if grown else None

    @classmethod
    def from_trees(cls, trees: list[Any], values: np.ndarray, logarithmic: bool) -> Self:
        """The arrays of scikit-learn's trees."""
        sizes = [tree.node_count for tree in trees]
        starts = np.cumsum([0, *sizes[:-1]])
        children = np.concatenate([np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees])
        leaf = children[:, 0] < 0
        children = np.where(leaf[:, None], np.arange(len(leaf))[:, None], children + np.repeat(starts, sizes)[:, None])
        # Rounded down, a threshold divides float32 values exactly as it did in float64.
        exact = np.concatenate([tree.threshold for tree in trees])
        nearest = _float32(exact)
        thresholds = np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        return cls(
            roots=starts.astype(np.int32),
            features=np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            thresholds=thresholds,
            children=children.astype(np.int32).ravel(),
            values=_float32(values),
            logarithmic=int(logarithmic),
            depth=max(tree.max_depth for tree in trees),
        )

    def logits(self, x: Array) -> Array:
        return _by_rows(self._logits, x)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """(N, F, outputs): each split's change in the values goes to its feature (Saabas, 2014), as logits."""
        path = self._path(x)
        rows, moved = np.arange(len(x))[:, None], np.zeros((*x.shape, self.values.shape[1]))
        for above, below in itertools.pairwise(path):
            np.add.at(moved, (rows, self.features[above]), self.values[below] - self.values[above])
        if self.logarithmic:
            first, last = (self.values[nodes].mean(axis=1, dtype=float) for nodes in (path[0], path[-1]))
            moved *= np.divide(np.log(last / first), last - first, out=1 / first, where=abs(last - first) > 1e-9)[
                :, None
            ]
        return _centred(moved / len(self.roots))

    def _logits(self, x: Array) -> Array:
        mean = self.values[self._path(x)[-1]].mean(1)
        return _centred(library_of(x).log(mean) if self.logarithmic else mean)

    def _path(self, x: Array) -> list[Array]:
        """The nodes (N, trees) that the cases reach at each step, from the roots to the leaves."""
        xp = library_of(x)
        rows = xp.arange(x.shape[0])[:, None]
        path = [xp.broadcast_to(self.roots, (x.shape[0], len(self.roots)))]
        for _ in range(self.depth):
            right = x[rows, self.features[path[-1]]] > self.thresholds[path[-1]]
            path.append(self.children[2 * path[-1] + right])
        return path


_PARTS: dict[str, type[_Stored]] = {"ranks": Ranks, "linear": Linear, "forest": Forest, "robust": Linear}


@dataclass(frozen=True, eq=False)
class TableModel:
    """The mean of a linear model, extra trees and a linear model of the robust features, all on ranks.

    The first shrinks a feature less the more it goes with the target alone; the last treats its few alike. The
    parts need no scaling before they are averaged, since each is best at about the same temperature
    (benchmarks/learners.py).
    """

    ranks: Ranks
    linear: Linear
    forest: Forest | None = None
    robust: Linear | None = None

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        response: Response,
        seed: int = 0,
        trees: bool = True,
        robust: np.ndarray | None = None,
    ) -> Self:
        """`x` is (N, F), and `robust` gives the robust columns as indices or a mask."""
        ranks = Ranks.fit(x)
        x = ranks.transform(x)
        is_robust = np.zeros(x.shape[1], bool)
        if robust is not None:
            is_robust[robust] = True
        return cls(
            ranks,
            Linear.fit(x, response, response.separation(x)),
            Forest.fit(x, response, seed) if trees else None,
            Linear.fit(x, response, is_robust) if x[:, is_robust].any() else None,
        )

    def logits(self, x: Array) -> Array:
        """(N, outputs). For classes: log-probabilities under the training rows' shares, less each row's mean."""
        parts = self.logits_by_part(x)
        return sum(parts.values()) / len(parts)

    def logits_by_part(self, x: Array) -> dict[str, Array]:
        x = self.ranks.transform(x)
        return {name: part.logits(x) for name, part in self._parts().items() if name != "ranks"}

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """(N, F, outputs): what each feature adds to the logits. Their sum differs from `logits` by a constant."""
        x = self.ranks.transform(x)
        return np.mean([part.contributions(x) for name, part in self._parts().items() if name != "ranks"], axis=0)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"{name}.{key}": array for name, part in self._parts().items() for key, array in part.arrays().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        parts: dict[str, Any] = {}
        for name, kind in _PARTS.items():
            if own := {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}:
                parts[name] = kind.from_arrays(own)
        return cls(**parts)

    def as_tensors(self) -> Self:
        """The same model for float32 torch tensors, to be called from a module that is exported."""
        return replace(self, **{name: part.as_tensors() for name, part in self._parts().items()})

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}


def _centred(logits: Array) -> Array:
    """Adding one number to all classes' logits changes nothing. A single output has no such freedom."""
    return logits - logits.mean(-1)[..., None] if logits.shape[-1] > 1 else logits


def _float32(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # what overflows becomes infinite, and so counts as missing
        return x.astype(np.float32, copy=False)


def _by_rows(function: Callable[[Array], Array], x: Array) -> Array:
    """Takes a NumPy table in blocks, to bound the memory. A tensor stays whole, as its length is free in an export."""
    if not isinstance(x, np.ndarray):
        return function(x)
    blocks = np.split(x, range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE))
    return np.concatenate([function(_float32(block)) for block in blocks])
