"""The scaling dashboard: the runs of one scaling group, against their size."""

from grafana_foundation_sdk.builders.dashboard import CustomVariable, Dashboard
from grafana_foundation_sdk.models.dashboard import VariableOption

from monitoring import page, panels
from monitoring.panels import EXAMPLES_PER_SECOND, RATIO, Column
from monitoring.promql import JOB, PROBLEM, Scope

_NAMESPACE = Scope(('namespace="$namespace"',))
# A group's name is any text, and Grafana's default escaping lets a double quote through. In a raw string,
# with its regex escaping, only a backtick could end the string, so names with one are not offered.
_OFFERED = 'scaling_group=~"[^`]+"'
_GROUP = _NAMESPACE.where("scaling_group=~`${scaling_group:regex}`")


def _of_runs(metric: str) -> str:
    return f"({_NAMESPACE.latest(metric)} and {_GROUP.latest('job_info')})"


_RATE = _of_runs("job_examples_per_second")
_DEVICES = _of_runs("job_devices")
_EFFICIENCY = _of_runs("job_scaling_efficiency_ratio")


def dashboard() -> Dashboard:
    workers = VariableOption(text="workers", value="workers")
    return (
        page.dashboard("Scaling", "Throughput and efficiency of a scaling group's runs, by size.", since="7d")
        .refresh("5m")
        .with_variable(page.one_of("namespace", "Namespace", Scope((_OFFERED,)).series("job_info")))
        .with_variable(
            page.one_of("scaling_group", "Scaling group", _NAMESPACE.where(_OFFERED).series("job_info"))
        )
        .with_variable(
            CustomVariable("size")
            .label("Size in")
            .values("workers,devices")
            .current(workers)
            .allow_custom_value(False)
        )
        .with_panel(
            panels.curve(
                "Throughput against $size",
                "The fastest run of each size. On the ideal line, every device does as much as one does in "
                "the group's baseline. Runs that cannot be compared with the baseline are left out.",
                "size",
                Column("Measured", _by_size(_RATE), EXAMPLES_PER_SECOND),
                Column("Ideal", _by_size(_ideal_rate())),
            )
        )
        .with_panel(
            panels.curve(
                "Efficiency against $size",
                "Examples a second for each device, over the baseline's: the best run of each size.",
                "size",
                Column("Measured", _by_size(_EFFICIENCY), RATIO),
                Column("Ideal", f"group by (size) ({_sizes()})"),
            )
        )
        .with_panel(
            panels.listing(
                "Runs",
                "A finished run has its mean rate after warm-up, and a running one its last 30 seconds'. "
                "Where efficiency is missing, the job's status.scaling says why.",
                {"train_job": "Job", "namespace": ""},
                [
                    Column("Workers", _of_runs("job_workers")),
                    Column("Devices", _DEVICES),
                    Column("Throughput", _RATE, EXAMPLES_PER_SECOND),
                    Column("Efficiency", _EFFICIENCY, RATIO),
                ],
            )
            .override_by_name("Job", [panels.link_to_job("namespace")])
            .span(12)
        )
        .with_panel(
            panels.timeline(
                "What holds the runs back",
                "Their findings. `disttrain diagnose JOB` gives the evidence and the fix.",
                {"{{train_job}}: {{code}}": _problems()},
            )
        )
    )


def _sizes() -> str:
    """1 for each run that has an efficiency, with its size as a label."""
    return f'count_values by ({JOB}) ("size", {_NAMESPACE.latest("job_${size}")} and {_EFFICIENCY})'


def _by_size(expression: str) -> str:
    return f"max by (size) ({_sizes()} * on ({JOB}) group_left () {expression})"


def _ideal_rate() -> str:
    """A run's rate over its efficiency leads back to the baseline's, even when that job is long deleted."""
    smallest = f"bottomk(1, {_DEVICES} and {_EFFICIENCY} > 0)"
    return f"({_DEVICES} * on () group_left () ({_RATE} / {_EFFICIENCY} / {smallest}))"


def _problems() -> str:
    findings = _NAMESPACE.where(PROBLEM).series("job_finding")
    return f"group by (train_job, code) ({findings} and on ({JOB}) {_GROUP.series('job_info')})"
