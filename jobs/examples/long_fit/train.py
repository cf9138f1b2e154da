"""One long fit with two things that people report leaks for: a generator with several workers,
and `predict` in a callback."""

import keras
import numpy as np

EPOCHS = 40

rng = np.random.default_rng(0)
x = rng.normal(size=(4608, 64)).astype("float32")
y = (x[:, :8].sum(axis=1) > 0).astype("float32")


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__(workers=2)
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) // 64

    def __getitem__(self, index):
        rows = slice(64 * index, 64 * (index + 1))
        return self.x[rows], self.y[rows]


class Confidence(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        parts = [self.model.predict(part, verbose=0) for part in np.split(x[4096:], 4)]
        logs["confidence"] = float(np.abs(np.concatenate(parts) - 0.5).mean() * 2)


model = keras.Sequential(
    [
        keras.Input((64,)),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
model.fit(
    Batches(x[:4096], y[:4096]),
    validation_data=Batches(x[4096:], y[4096:]),
    epochs=EPOCHS,
    callbacks=[Confidence(), keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)],
    verbose=2,
)
