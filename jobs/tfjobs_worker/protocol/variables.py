"""What host and worker tell each other about environment variables. It is only ever their names."""

# This variable lists those that are null in the job's `env`. The worker removes them itself, since
# not every back end can unset what an image or a node sets.
UNSET = "TFJOBS_UNSET"
