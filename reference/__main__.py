"""`python -m reference` writes the generated files."""

from pathlib import Path

from reference import files

ROOT = Path(__file__).resolve().parents[1]

for name, text in files().items():
    (ROOT / name).parent.mkdir(exist_ok=True)
    (ROOT / name).write_text(text)
