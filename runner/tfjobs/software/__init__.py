"""What trials run in: an image, or a Python environment."""
