"""`python -m monitoring` writes the generated files into the chart."""

from pathlib import Path

from monitoring import files

CHART = Path(__file__).resolve().parents[1] / "helm" / "disttrain"

for name, text in files().items():
    (CHART / name).parent.mkdir(exist_ok=True)
    (CHART / name).write_text(text)
