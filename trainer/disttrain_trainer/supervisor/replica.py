"""One replica's life: serve records, wait for peers, run the command, leave the final record.

The result is always the command's own exit status, whatever becomes of the telemetry.
"""

from __future__ import annotations

import os

from disttrain_trainer import boot, budget, ledger, plan
from disttrain_trainer.console import say
from disttrain_trainer.supervisor import endpoint, final, horovod, peers, tuning, usage
from disttrain_trainer.supervisor.output import Output
from disttrain_trainer.supervisor.processes import Processes
from disttrain_trainer.supervisor.progress import Progress


def supervise(command: list[str], job: plan.Plan, launched: bool) -> int:
    """Run `command` to its end. `launched` means that DistTrain started this process."""
    layout = horovod.Layout.parse(job.horovod) if job.horovod else None
    output = Output(whole_lines=job.processes > 1)
    processes = Processes(output, end_with_parent=launched, stop_grace=job.stop_grace_seconds)
    progress = Progress()
    environment = _environment(job)
    hosts = peers.needed(job, environment)
    with progress.guard("Tuning"):
        progress.tuning = tuning.settings(job, environment)
        environment.update(progress.tuning)
    if job.listen:
        with progress.guard(f"Serving step records on {job.listen}"):
            endpoint.serve(job.listen, progress)
    with progress.guard("Waiting for peers"):
        peers.wait(hosts, peers.Names.of_this_machine(), processes.pause)

    # What each copy of the command gets on top of `environment`.
    pod = horovod.Pod(layout, processes.pause) if layout else None
    ranks = pod.join(environment) if pod else [{}]

    environments = [{**environment, **rank} for rank in ranks]
    with progress.guard("Sharing memory with the command"):
        for each in environments:
            each[ledger.VARIABLE] = progress.add_ledger()
    if budget.enabled():
        usage.watch(progress, output)
    progress.state = "running"
    status = processes.run(command, environments)
    progress.state = "exited"
    if pod:
        pod.leave(succeeded=status == 0)

    if job.final_file:
        with progress.guard(f"Writing {job.final_file}"):
            final.write(job.final_file, progress.summary(), status, output.tail(), job.final_bytes)
    if not launched:
        say(final.sentence(progress.summary(), status))
    progress.close()
    return status


def _environment(job: plan.Plan) -> dict[str, str]:
    environment = dict(os.environ)
    if job.tf_config:
        environment["TF_CONFIG"] = plan.expand_tf_config(job.tf_config)
    environment[plan.VARIABLE] = job.to_json()
    environment.setdefault("PYTHONUNBUFFERED", "1")
    search_path = [os.path.dirname(os.path.abspath(boot.__file__)), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    return environment
