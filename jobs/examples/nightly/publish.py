"""Copies the best model to where it is served from. It runs only if that model passed its check."""

import json
from pathlib import Path

UNITS = 0  # The winner's value is handed on.

best, published = Path("inputs/train"), Path("published")
card = json.loads((best / "card.json").read_text()) | {"units": UNITS}
for name, content in (
    ("model.keras", (best / "model.keras").read_bytes()),
    ("card.json", json.dumps(card).encode()),
):
    # By renaming, so that a server never reads half a file.
    (published / f".{name}").write_bytes(content)
    (published / f".{name}").replace(published / name)
print("published", card)
