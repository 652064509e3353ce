"""Jobs for tests: one built from keywords, and Hypothesis strategies for any shape."""

from hypothesis import strategies as st

from disttrain.spec.job import ROLE_NAMES, DistTrainJob, Strategy
from disttrain.spec.parse import parse_job
from tests.harness.launch import manifest


def document(name="job", roles=None, **spec) -> dict:
    """A manifest that a cluster takes. A role may be given as its number of replicas."""
    roles = {"worker": 2} if roles is None else roles
    roles = {role: {"replicas": each} if isinstance(each, int) else each for role, each in roles.items()}
    fields = {"image": "localhost/trainer:1", "command": ["python", "train.py"], "roles": roles} | spec
    return manifest(name, **{key: value for key, value in fields.items() if value is not None})


def job(name="job", roles=None, **spec) -> DistTrainJob:
    return parse_job(document(name, roles, **spec))


@st.composite
def shapes(draw) -> dict:
    """Manifests of every strategy, many of which cannot train."""
    strategy = draw(st.sampled_from(Strategy))
    roles = {
        "worker": {"replicas": draw(st.sampled_from([0, 1, 1, 2, 3, 70])), "gpus": draw(st.integers(0, 2))}
    }
    for role in draw(st.sets(st.sampled_from(ROLE_NAMES), max_size=3)) - {"worker"}:
        roles[role] = {"replicas": draw(st.sampled_from([0, 1, 1, 1, 2]))}
    extra = draw(
        st.sampled_from(
            [
                *[{}] * 6,
                {"synchronous": True},
                {"tensor2tensor": {"sync": True}},
                {"exchange": {"method": "fp16"}},
                {"exchange": {"method": "lowRank"}},
                {"roles": roles | {"worker": roles["worker"] | {"processes": 2}}},
            ]
        )
    )
    return document(**{"strategy": strategy.value, "roles": roles} | extra)
