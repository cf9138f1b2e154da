"""TensorFlow: its devices, and the state of its variables, datasets, graphs and generators."""
