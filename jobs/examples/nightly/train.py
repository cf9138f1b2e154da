"""Trains on what prepare.py made, and saves the model with a card that describes it."""

import json
from pathlib import Path

import keras
import numpy as np

from tfjobs_worker import log

UNITS = 16

data = np.load("inputs/prepare/data.npz")
log(day=int(data["day"]))
model = keras.Sequential(
    [
        keras.Input((2,)),
        keras.layers.Dense(UNITS, activation="relu"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy", metrics=["accuracy"])
fit = model.fit(data["points"], data["inside"], 64, epochs=6, validation_split=0.2, verbose=2)
model.save("model.keras")
card = {"day": int(data["day"]), "val_accuracy": fit.history["val_accuracy"][-1]}
Path("card.json").write_text(json.dumps(card))
