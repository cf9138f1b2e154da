"""An ordinary Keras script. Nothing in it knows of tfjobs."""

import argparse

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--units", type=int, default=16)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

# Is a point inside the unit circle?
points = np.random.default_rng(0).uniform(-1.3, 1.3, size=(3000, 2)).astype("float32")
inside = (np.linalg.norm(points, axis=1) < 1).astype("float32")

model = keras.Sequential(
    [
        keras.Input((2,)),
        keras.layers.Dense(args.units, activation="relu"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
model.fit(points[:2500], inside[:2500], epochs=args.epochs, validation_split=0.2, verbose=2)
model.evaluate(points[2500:], inside[2500:], verbose=2)
model.save("model.keras")
