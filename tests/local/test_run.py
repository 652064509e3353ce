"""`disttrain run`, with scripts that need no TensorFlow. The GPUs are a stand-in `nvidia-smi`."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.harness import prometheus
from tests.harness.daemons import free_ports
from tests.harness.jobs import document
from tests.harness.launch import DISTTRAIN, launch
from tests.harness.waiting import wait_until

PRELUDE = """
import json, os, pathlib, signal, subprocess, sys, time
import disttrain_trainer
index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
def train(steps):
    for _ in range(steps):
        with disttrain_trainer.step(examples=32):
            time.sleep(0.001)
def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.05)
"""


def run(folder, script, env=None, **spec):
    (folder / "train.py").write_text(PRELUDE + script)
    return launch(document(**spec), folder, env=env)


def start(folder, script, *flags):
    (folder / "train.py").write_text(PRELUDE + script)
    (folder / "job.json").write_text(json.dumps(document()))
    command = [DISTTRAIN, "run", "job.json", "--report", "report.json", *flags]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def test_the_report_has_every_step_and_each_replica_its_log(tmp_path):
    env = [{"name": "A", "value": "a b"}, {"name": "B", "value": "$(A);$$(A)"}]
    (tmp_path / "train.py").write_text(PRELUDE + "train(40); print(index, os.environ['B'], sys.argv[1])")
    result = launch(document(env=env, args=["$(A)"]), tmp_path)
    assert result.code == 0, result.output
    assert (result.report["steps"], result.report["examples"], result.report["source"]) == (
        40,
        2560,
        "probe:api",
    )
    second = {"role": "worker", "index": 1, "exitCode": 0, "steps": 40, "examples": 1280}
    assert second.items() <= result.report["replicas"][1].items()
    assert "OMP_NUM_THREADS" in result.report["tuning"]["worker"]
    assert result.logs["worker-1"] == "1 a b;$(A) a b\n"


def test_a_failure_names_the_replica_and_stops_the_rest(tmp_path):
    result = run(tmp_path, "train(3)\nif index: print('no data'); sys.exit(7)\nsignal.pause()")
    assert result.code == 1
    assert "worker-1 exited with code 7. Its last output:\nno data" in result.output
    assert [each["exitCode"] for each in result.report["replicas"]] == [None, 7]


def test_a_restart_counts_the_steps_of_both_attempts(tmp_path):
    script = "train(5)\nif not os.path.exists('tried'): pathlib.Path('tried').touch(); sys.exit(1)"
    result = run(tmp_path, script, roles={"worker": 1}, runPolicy={"backoffLimit": 1})
    assert (result.code, result.report["attempts"], result.report["steps"]) == (0, 2, 10)


def test_throughput_comes_from_the_output_where_no_probe_counts(tmp_path):
    result = run(tmp_path, "for _ in range(5): print('speed 100')", throughput={"pattern": r"speed (\d+)"})
    assert (result.report["examplesPerSecond"], result.report["examples"]) == (200, None)
    assert result.report["source"].startswith("output:")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_launcher(tmp_path, number):
    script = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "600"], start_new_session=DETACHED)
train(3)
pathlib.Path(f"ready-{index}").touch()
time.sleep(600)
"""
    with start(tmp_path, script.replace("DETACHED", str(number != signal.SIGKILL))) as launcher:
        wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == 2, "both workers")
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(number)
        launcher.communicate(timeout=60)

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(family) >= 6
    wait_until(lambda: all(map(is_gone, family)), "every process to end", timeout=20)
    if number != signal.SIGKILL:
        report = json.loads((tmp_path / "report.json").read_text())
        assert (launcher.returncode, report["failure"]["reason"], report["steps"]) == (130, "Interrupted", 3)


def test_training_goes_on_when_nobody_reads_the_output(tmp_path):
    with start(tmp_path, "await_file('go'); print('more'); train(5)") as launcher:
        launcher.stdout.readline()
        launcher.stdout.close()
        (tmp_path / "go").touch()
    assert (launcher.returncode, json.loads((tmp_path / "report.json").read_text())["steps"]) == (0, 5)


def test_prometheus_gets_the_last_steps(tmp_path):
    [port] = free_ports(1)
    with (
        prometheus.running(tmp_path / "prometheus", prometheus.static_target(port)) as server,
        start(tmp_path, "train(10); await_file('go'); train(15)", f"--metrics-port={port}") as launcher,
    ):
        try:
            wait_until(lambda: server.value("sum(disttrain_steps_total)") == 20, "the first steps")
        finally:
            (tmp_path / "go").touch()
        launcher.communicate(timeout=60)
        wait_until(
            lambda: server.value("sum(max_over_time(disttrain_examples_total[5m]))") == 1600, "the last"
        )


@pytest.mark.parametrize(
    ("present", "seen", "said"),
    [
        ("A B C D", ["A,B", "C,D"], ""),
        ("", ["", ""], "runs on the CPU"),
        ("A", [], "asks for 4 GPUs and this machine has 1"),
    ],
)
def test_each_replica_gets_gpus_of_its_own(tmp_path, monkeypatch, present, seen, said):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {present}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    job = document(command=["printenv", "CUDA_VISIBLE_DEVICES"], roles={"worker": {"replicas": 2, "gpus": 2}})
    result = launch(job, tmp_path, path=tmp_path)
    assert [text.strip() for text in result.logs.values()] == seen
    assert said in result.output


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["python", "-u", "absent.py"], "absent.py is not in"),
        (["no-such-program"], "no-such-program is not a program"),
        (None, "worker has none"),
    ],
)
def test_a_command_that_cannot_run_starts_nothing(tmp_path, command, said):
    result = launch(document(command=command), tmp_path)
    assert (result.code, result.report, result.logs) == (2, None, {})
    assert f"Error: spec.command: {said}" in result.output


def test_output_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    script = "sys.stdout.buffer.write('café\\n'.encode()); sys.exit(1)"
    result = run(tmp_path, script, env={"PYTHONIOENCODING": "ascii"})
    assert (result.code, "Traceback" in result.output) == (1, False)
    assert "caf\\xe9" in result.output
