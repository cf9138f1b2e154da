"""Builds the CUDA image, and runs CPU trials in it."""

import tempfile
from pathlib import Path

from checking import conclude, tfjobs_output, write_project

import tfjobs


def main(folder: Path) -> None:
    manifest = write_project(folder, [{"run": "trials.py:train", "resources": {"gpus": 1}}])
    print("building the CUDA image, which takes 8 GB and several minutes", flush=True)
    image = tfjobs_output("build", manifest, "--executor=docker").split()[-1]
    jobs = [{"name": name, "run": f"trials.py:{name}"} for name in ("train", "load_cuda_libraries")]
    write_project(folder, jobs, software={"image": image})
    trained, loaded = tfjobs.launch(manifest, executor="docker").trials.to_dict("records")
    resolved = loaded["status"] == "succeeded" and not loaded["metric_missing"]
    libraries = loaded.get("metric_missing") or loaded.get("metric_asked_for")
    conclude(
        {
            f"tcmalloc is loaded in {image}": trained["allocator"] == "tcmalloc",
            f"these resolve: {libraries}": resolved,
            "a CPU trial trains": trained["status"] == "succeeded" and trained["metric_learnt"],
        }
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="tfjobs-check-") as scratch:
        main(Path(scratch))
