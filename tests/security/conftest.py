"""Real supervisors, and the operator on a real control plane, as the other tests have them."""

from tests.kube.conftest import operator, space
from tests.trainer.conftest import supervise

__all__ = ["operator", "space", "supervise"]
