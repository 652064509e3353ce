"""A cgroup subtree for the kubelets, so that they never touch the machine's own cgroups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.harness.waiting import wait_until

_MOUNT = Path("/sys/fs/cgroup")


@contextmanager
def subtree(name: str, children: Sequence[str]) -> Iterator[None]:
    """Hold `/name/child` in every hierarchy, and remove all that is under `/name` afterwards."""
    tops = [hierarchy / name for hierarchy in _hierarchies()]
    try:
        for top in tops:
            _create(top)
            _delegate(top)
            for child in children:
                _create(top / child)
        yield
    finally:
        wait_until(lambda: all(map(_remove, tops)), f"the cgroups named {name} to empty")


def _hierarchies() -> list[Path]:
    if (_MOUNT / "cgroup.controllers").exists():
        return [_MOUNT]
    return sorted({file.parent.resolve() for file in _MOUNT.glob("*/cgroup.procs")})


def _create(group: Path) -> None:
    group.mkdir()
    # Version 1 admits no process to a cpuset that names no CPU.
    if (group / "tasks").exists():
        for setting in (*group.glob("cpuset.cpus"), *group.glob("cpuset.mems")):
            setting.write_text((group.parent / setting.name).read_text())


def _delegate(group: Path) -> None:
    """Version 2 gives children only the controllers that their parent hands down."""
    for offered in group.glob("cgroup.controllers"):
        for controller in offered.read_text().split():
            (group / "cgroup.subtree_control").write_text(f"+{controller}")


def _remove(top: Path) -> bool:
    try:
        for group in sorted(top.glob("**/"), reverse=True):
            group.rmdir()
    except OSError:
        return False
    return True
