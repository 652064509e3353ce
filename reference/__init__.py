"""Generates the manual's references and the JSON Schema from the code. It is not part of the distribution."""

import json

from reference import commands, metrics, resource, schema

_NOTICE = "<!-- Written by `make generate`, from reference/. -->\n\n"


def files() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    pages = {"resource": resource.blocks(), "commands": commands.blocks(), "metrics": metrics.blocks()}
    return {
        **{f"docs/reference/{name}.md": _NOTICE + "\n\n".join(page) + "\n" for name, page in pages.items()},
        # In a folder of its own, which `kubectl apply --filename manifests` passes over.
        "manifests/schema/disttrainjob.json": json.dumps(schema.for_editors(), indent=2) + "\n",
    }
