"""`python -m helm.generate` writes what follows from the chart's sources.

values.schema.json is the one place where a value is typed, described and given its default: values.yaml and
the reference page come from it. manifests/install.yaml is the chart, rendered.
"""

import json
import re
import textwrap
from collections.abc import Iterator

import yaml

from disttrain.spec.model import Json
from tests.harness import tools
from tests.harness.checkout import CHART, ROOT

_SCHEMA = json.loads((CHART / "values.schema.json").read_text())
_KINDS = {"string": "text", "array": "list", "object": "map"}

_REFERENCE = """\
<!-- Written by `make generate`, from helm/disttrain/values.schema.json. -->
# Chart values

[Installing](../install.md) shows how to use them. Helm refuses a value that is not listed, or is of the
wrong type, and names it. `--set` reads `true` and `1` as a boolean and a number: for text, use
`--set-string`.
"""
_TABLE = "\n| value | type | default | |\n|---|---|---|---|\n"

_NAMESPACE = """\
# Written by `make generate`, from helm/disttrain. Replace example.com/disttrain with your image.
# Deleting the CRD, as `kubectl delete --filename` would, deletes every job.
apiVersion: v1
kind: Namespace
metadata:
  name: disttrain-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
"""
_ONLY_FOR_HELM = re.compile(r"^( *(app.kubernetes.io/managed-by|helm.sh/chart): |# Source: ).*\n", re.M)


def values() -> str:
    parts = ("\n".join(_value_lines(name, node)) for name, node in _children(_SCHEMA))
    return "\n\n".join(["# Written by `make generate`, from values.schema.json.", *parts]) + "\n"


def reference() -> str:
    single = [_row(name, node) for name, node in _children(_SCHEMA) if "default" in node]
    page = [_REFERENCE, _TABLE, *single]
    for name, group in _children(_SCHEMA):
        if "default" not in group:
            page += [
                f"\n## {name}\n",
                f"\n{group['description']}\n" if "description" in group else "",
                _TABLE,
            ]
            page += [_row(f"{name}.{key}", node) for key, node in _children(group)]
    return "".join(page)


def install_manifest() -> str:
    release = ("disttrain", CHART, "--namespace=disttrain-system")
    settings = "--set=image.repository=example.com/disttrain,dashboards.enabled=false"
    objects = tools.run(tools.path("helm"), "template", *release, settings).stdout
    return _NAMESPACE + _ONLY_FOR_HELM.sub("", objects)


FILES = {
    "helm/disttrain/values.yaml": values,
    "docs/reference/chart.md": reference,
    "manifests/install.yaml": install_manifest,
}
"""In order: the last is rendered with the first."""


def _children(group: Json) -> list[tuple[str, Json]]:
    """Values, which have a default, and groups of them."""
    return [
        (name, node) for name, node in group["properties"].items() if node.keys() & {"default", "properties"}
    ]


def _value_lines(name: str, node: Json) -> Iterator[str]:
    yield from (f"# {line}" for line in textwrap.wrap(node.get("description", ""), 110))
    if "default" in node:
        yield from yaml.safe_dump({name: node["default"]}, sort_keys=False).splitlines()
    else:
        yield f"{name}:"
        yield from (f"  {line}" for child in _children(node) for line in _value_lines(*child))


def _row(name: str, node: Json) -> str:
    shape = _SCHEMA["definitions"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    kind = ", ".join(shape.get("enum", [])) or _KINDS.get(shape["type"], shape["type"])
    return f"| `{name}` | {kind} | `{json.dumps(node['default'])}` | {node['description']} |\n"


if __name__ == "__main__":
    for path, text in FILES.items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text())
