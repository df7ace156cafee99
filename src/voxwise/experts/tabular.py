"""The experts that read a table of named features: measurements, clinical columns, and the encoder's features."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.core.plan import InputPlan
from voxwise.experts.contract import CLINICAL, ENCODER, MEASUREMENTS, Expert, Feeds, Stored
from voxwise.experts.learners import Ranks, TableModel
from voxwise.radiomics.glossary import is_robust
from voxwise.radiomics.table import with_columns
from voxwise.tasks.task import Task

if TYPE_CHECKING:
    import torch


class TableReader(Expert):
    """Picks its columns by name. One that a case lacks is missing, as a blank is."""

    @abstractmethod
    def _logits(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _traced_logits(self) -> "Callable[[torch.Tensor], torch.Tensor]": ...

    def outputs(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return self._logits(self.values(inputs)[rows]).astype(float)

    def outputs_by_phases(self, case: Inputs, subsets: np.ndarray) -> np.ndarray:
        values = np.repeat(self.values(case), len(subsets), axis=0)
        for phase, kept in zip(case.phases, subsets.T, strict=True) if self.needs != CLINICAL else ():
            values[np.ix_(~kept, case.of_phase(phase, self.columns))] = np.nan
        return self._logits(values).astype(float)

    def traced(self) -> "Callable[[Feeds], torch.Tensor]":
        logits = self._traced_logits()

        def of_feeds(feeds: Feeds) -> "torch.Tensor":
            names, values = feeds.tables[self.needs]
            places = {name: place for place, name in enumerate(names)}
            return logits(values if names == self.columns else values[:, [places[name] for name in self.columns]])

        return of_feeds

    def values(self, inputs: Inputs) -> np.ndarray:
        with np.errstate(over="ignore"):  # what overflows becomes infinite, and so counts as missing
            return with_columns(inputs.tables[self.needs], self.columns).to_numpy(np.float32)


class TableExpert(TableReader):
    kind = "table"

    def __init__(self, table: str, columns: list[str], model: TableModel, by_class: Sequence[Ranks] = ()) -> None:
        """`by_class` has each class's training values, or all of them, against which explanations set a case's."""
        self.needs, self.columns, self.model, self.by_class = table, columns, model, by_class

    def _logits(self, values: np.ndarray) -> np.ndarray:
        return self.model.logits(values)

    def _traced_logits(self) -> "Callable[[torch.Tensor], torch.Tensor]":
        return self.model.as_tensors().logits

    def stored(self) -> Stored:
        arrays = self.model.arrays()
        for index, ranks in enumerate(self.by_class):
            arrays |= {f"class {index}.{name}": array for name, array in ranks.arrays().items()}
        return Stored({"table": self.needs, "columns": self.columns, "classes": len(self.by_class)}, arrays)

    @classmethod
    def restored(cls, stored: Stored, plan: InputPlan, outputs: int, device: Any) -> Self:
        described, arrays = stored.description, stored.arrays
        by_class = [
            Ranks(arrays[f"class {index}.quantiles"], arrays[f"class {index}.ranks"])
            for index in range(described["classes"])
        ]
        return cls(described["table"], described["columns"], TableModel.from_arrays(arrays), by_class)


@dataclass(frozen=True)
class TableLearner:
    table: str
    task: Task
    seed: int

    def fit(self, inputs: Inputs, targets: np.ndarray, rows: np.ndarray, fold: int) -> list[Expert]:
        table = inputs.tables[self.table].iloc[rows]
        # A column that few rows have teaches nothing, and its segment's name might be one patient's.
        common = table.notna().sum() >= min(max(3, 0.05 * len(rows)), len(rows))
        # Sorted, so that the order of the rows cannot change the result.
        columns = sorted(table.columns[common]) or list(table.columns[:1])
        values = with_columns(table, columns).to_numpy(float)
        response = self.task.response(targets, rows).take(rows)
        model = TableModel.fit(
            values,
            response,
            seed=int(np.random.SeedSequence([self.seed, fold]).generate_state(1)[0]),
            trees=self.table != ENCODER,
            robust=np.array([is_robust(name) for name in columns]) if self.table == MEASUREMENTS else None,
        )
        classes = range(response.outputs if self.table != ENCODER else 0)
        by_class = [Ranks.fit(values[response.classes == index]) for index in classes]
        return [TableExpert(self.table, columns, model, by_class)]
