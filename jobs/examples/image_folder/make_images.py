"""Writes scikit-learn's handwritten digits to images/, in place of a folder of your own."""

from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits()
for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
    part = {0: "test", 1: "validation"}.get(index % 7, "train")
    folder = Path(__file__).parent / "images" / part / str(label)
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 255 / 16).astype("uint8")).save(folder / f"{index}.png")
