from tests.kube.conftest import operator, space

__all__ = ["operator", "space"]
