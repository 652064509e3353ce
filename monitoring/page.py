"""What every dashboard has: a data source of the user's choice, variables, and links to the others."""

import json

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "disttrain"


def dashboard(name: str, description: str, since: str) -> build.Dashboard:
    others = build.DashboardLink("DistTrain").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        build.Dashboard(f"DistTrain / {name}")
        .uid(f"disttrain-{name.lower()}")
        .description(description)
        .tags([_TAG])
        .readonly()
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .with_variable(build.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )


def one_of(label: str, title: str, series: str) -> build.QueryVariable:
    """A variable named `label`, with the values that this label has in `series`."""
    return (
        build.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
        .allow_custom_value(False)
    )


def any_of(label: str, title: str, series: str) -> build.QueryVariable:
    everything = model.VariableOption(text="All", value="$__all")
    return one_of(label, title, series).multi(True).include_all(True).all_value(".+").current(everything)


def to_json(dashboard: build.Dashboard) -> str:
    built = dashboard.build()
    for number, panel in enumerate(built.panels or (), start=1):
        panel.id_val = number
    # The SDK gives every variable these, which Grafana's schema does not have.
    for variable in built.templating.list_val or ():
        variable.auto = variable.auto_min = variable.auto_count = None
    return json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
