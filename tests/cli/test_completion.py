"""Completion, in the real shells."""

import os
import pty
import select
import subprocess
from pathlib import Path

import pytest

from tests.harness import tools
from tests.harness.jobs import document
from tests.harness.launch import DISTTRAIN
from tests.harness.waiting import wait_until

# Each as docs/commands.md has it, after the command that starts the shell with no settings of its own.
AT_A_TERMINAL = {
    "bash": (["bash", "--norc"], 'eval "$(disttrain completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload -U compinit && compinit -u && eval "$(disttrain completion zsh)"'),
}


@pytest.fixture
def options(tmp_path):
    (tmp_path / "manifest.yaml").touch()
    path = f"{Path(DISTTRAIN).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent"), "TERM": "dumb"}
    return {"cwd": tmp_path, "env": env}


def in_fish(line, **options):
    script = "disttrain completion fish | source; complete --do-complete $argv[1]"
    done = tools.run("fish", "--no-config", "-c", script, line, **options)
    assert not done.stderr
    return [each.partition("\t")[0] for each in done.stdout.splitlines()]


@pytest.mark.parametrize("shell", AT_A_TERMINAL)
def test_tab_completes_a_command_an_option_and_a_file(shell, options):
    command, set_up = AT_A_TERMINAL[shell]
    terminal, other_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    shown = bytearray()

    def shows(text):
        while select.select([terminal], [], [], 0)[0]:
            shown.extend(os.read(terminal, 4096))
        return text in shown

    with subprocess.Popen(["setsid", "--ctty", *command], **streams, **options) as process:
        try:
            # The function shows the line as it was completed, in place of running it.
            os.write(terminal, f'{set_up}; disttrain() {{ echo "<$*>"; }}; echo READY$?\n'.encode())
            wait_until(lambda: shows(b"READY0"), "the shell")
            os.write(terminal, b"disttrain subm\t--no-c\tmanif\t\n")
            wait_until(lambda: shows(b"<submit --no-code manifest.yaml>"), "the completed line", timeout=30)
        finally:
            print(shown.decode(errors="replace"))
            process.kill()
            os.close(terminal)
            os.close(other_end)


def test_fish_completes_a_command_and_a_file(options):
    assert in_fish("disttrain subm", **options) == ["submit"]
    assert in_fish("disttrain submit manif", **options) == ["manifest.yaml"]


def test_with_no_cluster_there_are_no_names_and_no_error(options):
    assert in_fish("disttrain diagnose manif", **options) == ["manifest.yaml"]


def test_the_names_of_jobs_come_from_the_namespace_on_the_line(control_plane, options):
    control_plane.install_crd()
    namespace = control_plane.create_namespace("completion")
    for name in ("wide-cnn", "digits"):
        control_plane.apply(document(name, suspend=True), "-n", namespace)
    options["env"]["KUBECONFIG"] = str(control_plane.kubeconfig)
    assert in_fish(f"disttrain logs -n {namespace} wi", **options) == ["wide-cnn"]
    control_plane.kubectl("delete", "dtj", "--all", "-n", namespace)
