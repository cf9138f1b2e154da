"""Leak remedies that need a change to the model. Compare `leak_mib_per_epoch` over the sweep."""

import keras
import numpy as np
import tensorflow as tf

from tfjobs_worker import log, rounds

ACTIVATION = "inline"  # or "layer", or "leaky_relu"
LOOP = "fit"  # or "custom"
EPOCHS = 30


def block(units):
    if ACTIVATION == "inline":
        return [keras.layers.Dense(units, activation="relu")]
    after = keras.layers.LeakyReLU() if ACTIVATION == "leaky_relu" else keras.layers.ReLU()
    return [keras.layers.Dense(units), after]


x = np.random.rand(4096, 128).astype("float32")
y = x[:, :8].sum(axis=1, keepdims=True)
model = keras.Sequential([keras.Input((128,)), *block(256), *block(256), keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam()


@tf.function
def step(batch, targets):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(batch, training=True) - targets))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


if LOOP == "fit":
    model.compile(optimizer, "mse")
    model.fit(x, y, batch_size=64, epochs=EPOCHS, verbose=2)
else:
    for epoch in rounds(EPOCHS, keep={"model": model, "optimizer": optimizer}):
        losses = [step(x[row : row + 64], y[row : row + 64]) for row in range(0, len(x), 64)]
        log(epoch=epoch, loss=np.mean(losses))
