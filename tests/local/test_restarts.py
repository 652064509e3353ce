"""Restarts and hangs under `disttrain run`, with real supervisors and scripts that need no TensorFlow."""

from tests.harness.jobs import document
from tests.harness.launch import launch

PRELUDE = """
import json, os, signal, sys, time
import disttrain_trainer
replica = json.loads(os.environ["DISTTRAIN_PLAN"])["replica"]
attempt = int(os.environ["DISTTRAIN_ATTEMPT"])
print("supervisor", os.getppid())
def train(steps):
    for _ in range(steps):
        with disttrain_trainer.step(examples=1):
            time.sleep(0.15)
def wait_for_ever():
    while True:
        time.sleep(60)
"""


def run(folder, script, **spec):
    (folder / "train.py").write_text(PRELUDE + script)
    return launch(document(**spec), folder)


def supervisors(log):
    return [line.split()[1] for line in log.splitlines() if line.startswith("supervisor")]


def test_a_gang_restarts_under_the_same_supervisors_and_goodput_leaves_out_what_was_redone(tmp_path):
    script = """
train(10)
if attempt == 1:
    with disttrain_trainer.phase("checkpoint"): pass
    train(10)
    time.sleep(1)
    sys.exit(3) if replica == "worker-1" else wait_for_ever()
"""
    result = run(tmp_path, script, runPolicy={"backoffLimit": 1})
    report = result.report
    assert (result.code, report["attempts"], report["steps"], report["examples"]) == (0, 2, 30, 60)
    for log in result.logs.values():
        first, second = supervisors(log)
        assert first == second
    # Twenty kept steps, in a life of at least thirty and a second.
    assert 0 < report["goodput"] < 20 / 30


def test_an_asynchronous_worker_restarts_alone(tmp_path):
    script = """
if replica == "worker-0":
    train(15)
    sys.exit(1) if attempt == 1 else open("done", "w")
while not os.path.exists("done"):
    time.sleep(0.1)
"""
    roles = {"chief": 1, "worker": 1}
    result = run(
        tmp_path, script, strategy="TFJob", synchronous=False, roles=roles, runPolicy={"backoffLimit": 1}
    )
    assert (result.code, result.report["steps"]) == (0, 30), result.output
    assert [len(supervisors(result.logs[name])) for name in ("chief-0", "worker-0")] == [1, 2]


def test_a_hang_is_ended_with_each_ranks_phase_and_stack(tmp_path):
    script = """
train(3)
def read_from_nfs(): wait_for_ever()
with disttrain_trainer.phase("input" if replica == "worker-1" else "exchange"):
    read_from_nfs() if replica == "worker-1" else wait_for_ever()
"""
    result = run(tmp_path, script, runPolicy={"stallSeconds": 2, "backoffLimit": 1})
    failure = result.report["failure"]
    assert (failure["reason"], failure["replica"], result.report["attempts"]) == ("Stalled", "worker-1", 2)
    culprit, peer = failure["output"].split("worker-0 in `exchange`:")
    assert culprit.startswith("worker-1 in `input`:")
    assert "in read_from_nfs" in culprit and "in wait_for_ever" in peer


def test_a_frozen_process_is_blamed_and_not_the_peer_that_gave_up_on_it(tmp_path):
    script = """
train(10)
if replica == "worker-1": os.kill(os.getpid(), signal.SIGSTOP)
time.sleep(1)
sys.exit(1)
"""
    failure = run(tmp_path, script).report["failure"]
    assert (failure["reason"], failure["replica"]) == ("Stalled", "worker-1")


def test_a_slow_start_and_a_long_evaluation_are_no_hang(tmp_path):
    script = """
time.sleep(3)
train(2)
with disttrain_trainer.phase("evaluation"): time.sleep(4)
train(2)
"""
    result = run(tmp_path, script, runPolicy={"stallSeconds": 2})
    assert (result.code, result.report["attempts"]) == (0, 1), result.output
