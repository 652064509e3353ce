"""The operator's view of one kind of object, fed by watches, lists and its own writes.

These arrive in any order. The view never goes back to an older version, and a deleted object stays deleted.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from disttrain.spec.model import Json

T = TypeVar("T")
_REMEMBERED_DELETIONS = 20_000


class Store(Generic[T]):
    def __init__(
        self,
        job_of: Callable[[Json], str | None],
        read: Callable[[Json, T | None], T],
        changed: Callable[[str], None],
    ) -> None:
        """Objects are grouped by the key that `job_of` gives, and kept in the form that `read` gives.

        `read` also gets what it gave for the version before.
        """
        self._job_of, self._read, self._changed = job_of, read, changed
        self._groups: defaultdict[str, dict[str, tuple[int, T]]] = defaultdict(dict)
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def of(self, job: str) -> list[T]:
        return [value for _, value in self._groups.get(job, {}).values()]

    def jobs(self) -> list[str]:
        return list(self._groups)

    def put(self, item: Json) -> bool:
        """Whether it was news."""
        job, uid, version = (
            self._job_of(item),
            item["metadata"]["uid"],
            int(item["metadata"]["resourceVersion"]),
        )
        if job is None or uid in self._deleted:
            return False
        known = self._groups[job].get(uid)
        if known is not None and version <= known[0]:
            return False
        value = self._read(item, known[1] if known else None)
        self._groups[job][uid] = (version, value)
        if known is None or value != known[1]:
            self._changed(job)
        return True

    def delete(self, item: Json) -> None:
        if job := self._job_of(item):
            self._drop(job, item["metadata"]["uid"])

    def replace(self, items: Iterable[Json], version: int, jobs: Iterable[str]) -> bool:
        """Takes a list as the whole truth about `jobs` at `version`. Returns whether it was news."""
        listed, news = set(), False
        for item in items:
            listed.add(item["metadata"]["uid"])
            news |= self.put(item)
        for group in jobs:
            for uid, (known, _) in list(self._groups.get(group, {}).items()):
                if uid not in listed and known <= version:
                    self._drop(group, uid)
                    news = True
        return news

    def _drop(self, job: str, uid: str) -> None:
        self._groups[job].pop(uid, None)
        if not self._groups[job]:
            del self._groups[job]
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)
        self._changed(job)
