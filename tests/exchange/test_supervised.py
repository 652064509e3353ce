"""The plan's method reaches an unmodified script, and the final record says what really ran."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.group import run_group

SCRIPTS = Path(__file__).parent / "scripts"
LOOP = [sys.executable, SCRIPTS / "plain_loop.py"]


@pytest.fixture
def slow_loopback():
    """A command prefix that enters a network of its own, whose loopback carries 30 Mbit/s."""
    setup = (
        "ip link set lo up && tc qdisc add dev lo root tbf rate 30mbit burst 128kb latency 1s && echo && cat"
    )
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", setup]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "could not make and shape a network namespace"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.mark.training
def test_auto_turns_compression_on_over_a_slow_link(tmp_path, slow_loopback):
    finals = run_group(tmp_path, 2, [*LOOP, 25, "optimizer"], {"method": "auto"}, prefix=slow_loopback)
    for final in finals:
        assert final["totals"]["steps"] == 25
        assert final["exchange"]["method"] == "lowRank"
        # Six steps of a megabyte, six of half that, and then next to nothing.
        assert final["exchange"]["bytes"] == pytest.approx(9 * 2**20, rel=0.03)
        assert final["exchange"]["seconds"] > 0


@pytest.mark.training
@pytest.mark.parametrize("forward", ["plain", pytest.param("nested", marks=pytest.mark.exhaustive)])
def test_layers_travel_side_by_side_and_reach_the_optimizer_during_the_backward_pass(tmp_path, forward):
    command = [sys.executable, SCRIPTS / "held_backward_pass.py", forward]
    for final in run_group(tmp_path, 2, command, {"method": "exact"}):
        assert final["totals"]["steps"] == 1
        assert final["exchange"]["method"] == "exact"
        assert final["notes"] == []


@pytest.mark.training
def test_periodic_averages_for_a_chief_that_alone_saves_at_the_end(tmp_path):
    for final in run_group(tmp_path, 2, [*LOOP, 3, "optimizer"], {"method": "periodic"}):
        assert final["notes"] == []
        assert final["exchange"]["bytes"] == pytest.approx(512 * 512 * 4 * (1 + 3 / 64), rel=0.01)


@pytest.mark.training
@pytest.mark.parametrize(
    ("workers", "update", "reason"),
    [(1, "optimizer", "with several workers"), (2, "by-hand", "no Keras optimizer summed gradients")],
)
def test_a_method_that_cannot_be_used_is_reported_as_native(tmp_path, workers, update, reason):
    final = run_group(tmp_path, workers, [*LOOP, 2, update], {"method": "lowRank"})[0]
    assert final["exchange"] == {"method": "native", "bytes": None, "seconds": None}
    assert reason in " ".join(final["notes"])


@pytest.mark.parametrize(
    ("exchange", "message"),
    [
        ({"method": "zip"}, "exchange.method is 'zip': choose one of native, exact"),
        ({"method": "lowRank", "rank": 0}, "exchange.rank is 0: give a whole number of at least 1"),
        ({"method": "periodic", "period": 1.5}, "exchange.period is 1.5"),
    ],
)
def test_bad_settings_are_refused_before_the_command_starts(exchange, message):
    result = subprocess.run(
        [sys.executable, "-m", "disttrain_trainer", "--", "echo", "started"],
        env={**os.environ, "DISTTRAIN_PLAN": json.dumps({"exchange": exchange})},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
