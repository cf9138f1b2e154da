"""Classifies the images in images/train, images/validation and images/test, a folder per class."""

import keras

FILTERS = 16
EPOCHS = 5
SIZE = (8, 8)


def images(part: str):
    return keras.utils.image_dataset_from_directory(f"images/{part}", image_size=SIZE)


train = images("train")
model = keras.Sequential(
    [
        keras.Input((*SIZE, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(FILTERS, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(len(train.class_names), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, validation_data=images("validation"), epochs=EPOCHS, shuffle=False, verbose=2)
model.evaluate(images("test"), verbose=2)
model.save("model.keras")
