"""Where things are in this checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = (ROOT / ".tools").resolve()
EXAMPLES = ROOT / "manifests" / "examples"
CHART = ROOT / "helm" / "disttrain"
