"""All that knows TensorFlow, Keras, scikit-learn or another of the libraries that scripts use.

It patches them so that their calls are recorded and can be resumed, and imports none of them before
the script does. `registry` lists them. It may use `resume`, `recording`, `system`, `patching` and
`protocol`.
"""
