"""What one submission to an executor carries. Nothing is pickled unless the executor itself pickles the batch."""

import os
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from _fastq_worker.batch import ATOMS, Failed, Group, Pickled, Reply, SealedBatch, SealedItem, outcome_of, perform
from _fastq_worker.errors import noted
from _fastq_worker.unpickling import load_outcome
from fastq._core import result_size

if TYPE_CHECKING:
    from fastq._backends.program.definitions import Definition, Definitions


class Batch:
    def __init__(self, groups: list[Group], adopts: dict[str, str] | None) -> None:
        self._groups, self._adopts = groups, adopts
        self._manifests: dict[tuple[Definition, ...], tuple[object, bytes]] = {}

    def __call__(self) -> list[Reply]:
        return [perform(group, partial(outcome_of, group.fn, group=group), result_size) for group in self._groups]

    def __dask_tokenize__(self) -> bytes:
        return os.urandom(16)  # Dask would run batches with equal contents only once

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedBatch, (self._sealed, self._adopts)

    def open(self, outcome: Any) -> tuple[Any, BaseException | None]:
        """(value, error), from one of the outcomes in its reply."""
        if type(outcome) is Pickled:
            return load_outcome(outcome.data, self._definitions.object_of)
        return (None, outcome.error) if type(outcome) is Failed else (outcome, None)

    def clear(self) -> None:
        """An executor's idle thread may keep its last batch alive."""
        vars(self).clear()

    @cached_property
    def _definitions(self) -> Definitions:
        from fastq._backends.program.definitions import Definitions

        return Definitions(follows_modules=False)

    @cached_property  # Dask may pickle a task twice
    def _sealed(self) -> list[Group]:
        return [self._seal(group) for group in self._groups]

    def _seal(self, group: Group) -> Group:
        items = [
            item if ATOMS.issuperset(map(type, item if group.star else [item])) else self._seal_item(item)
            for item in group.items
        ]
        return group._replace(fn=self._manifest([self._definitions.box(group.fn)]), items=items)

    def _seal_item(self, item: object) -> SealedItem:
        try:
            (data, needs), is_error = self._definitions.dumps(item), False
        except BaseException as error:
            (data, needs), is_error = self._definitions.dumps(noted(error, "pickling the arguments")), True
        return SealedItem(self._manifest(needs) if needs else None, data, is_error)

    def _manifest(self, roots: list[Definition]) -> bytes:
        from fastq._backends.program.manifest import Manifest

        if tuple(roots) not in self._manifests:
            manifest = Manifest(self._definitions, roots, 0, 0)
            self._manifests[tuple(roots)] = manifest, manifest.encode(lambda piece: piece.data)
        return self._manifests[tuple(roots)][1]
