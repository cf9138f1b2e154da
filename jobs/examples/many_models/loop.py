"""All the models in one process, with the usual clean-up. It still leaks on TensorFlow 2.19."""

import gc

import keras
from small_model import train

MODELS = 400

for _ in range(MODELS):
    train()
    keras.backend.clear_session()
    gc.collect()
