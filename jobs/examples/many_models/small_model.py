"""The small model on which people report TensorFlow's leak: train a few hundred in a loop."""

import keras
import numpy as np
import tensorflow as tf


class SmallModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.stack = [keras.layers.Dense(100) for _ in range(4)]

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


def train() -> None:
    x = np.random.rand(256, 1000).astype("float32")
    y = np.random.rand(256, 100).astype("float32")
    model = SmallModel()
    model.compile("sgd", "mse")
    model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(64), shuffle=False, verbose=0)


if __name__ == "__main__":
    train()
