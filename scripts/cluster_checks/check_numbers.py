"""Compares TensorFlow's numbers on the cluster with Docker's, and with and without recycling."""

import argparse
import json
import shutil
import time
from pathlib import Path

from checking import conclude, has_the_same_numbers, launch_in_background, new_folder

from kubernetes_cluster import PodProject
from support import EXAMPLES, Project

# It saves its weights as plain bytes, so that two runs can be compared bit by bit.
SAVE_WEIGHTS = """
with open("weights.bin", "wb") as file:
    file.writelines(weights.tobytes() for weights in model.get_weights())
"""


def launch_watching_volumes(project: PodProject, *arguments: str) -> set[str]:
    """Launches, and returns the kinds of volume that its pods had."""
    launcher, kinds = launch_in_background(project, *arguments), set()
    while launcher.poll() is None:
        for pod in project.namespace.list("pods"):
            kinds |= {kind for volume in pod["spec"]["volumes"] for kind in volume} - {"name"}
        time.sleep(1)
    return kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docker-results", type=Path, help="of the dropout study, to reuse")
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    folder = new_folder(args.folder)
    study = json.loads((EXAMPLES / "dropout_study" / "manifest.json").read_text())
    software = study["software"]

    def copy_study(project: Project) -> Project:
        shutil.copy(EXAMPLES / "dropout_study" / "train.py", project.root)
        project.defaults = study["defaults"]
        project.manifest(*study["jobs"], software=software)
        return project

    on_docker = args.docker_results
    if not on_docker:
        copy_study(local := Project(folder / "docker", "docker")).launch()
        on_docker = local.results
    copy_study(project := PodProject(folder / "study"))
    volumes = launch_watching_volumes(project, "--parallel=2")
    print(f"{len(project.table())} trials, {len(project.table('metrics'))} recorded values")

    fit = PodProject(folder / "fit", software=software)
    fit.write("train.py", (EXAMPLES / "long_fit" / "train.py").read_text() + SAVE_WEIGHTS)
    job = {"run": "train.py", "params": {"epochs": 6}}
    fit.manifest(
        {**job, "name": "calm", "recycle": "off"},
        {**job, "name": "recycled", "recycle": {"every_epochs": 2}},
    )
    fit.launch()
    metrics = fit.table("metrics")
    curves = [metrics[metrics.trial_id == fit.trial(job).trial_id] for job in ("calm", "recycled")]
    weights = [(fit.files(job) / "weights.bin").read_bytes() for job in ("calm", "recycled")]
    for each in (project, fit):
        each.run("clean", "--yes")
        each.namespace.delete()
    conclude(
        {
            "the study's numbers are Docker's": has_the_same_numbers(project.results, on_docker),
            "its pods had only volumes of their own": volumes == {"emptyDir"},
            "the recycled trial ran in three pods": fit.trial("recycled").attempts == 3,
            "its curves are the calm one's": list(curves[0].value) == list(curves[1].value) != [],
            "so are its weights": weights[0] == weights[1] != b"",
        }
    )


if __name__ == "__main__":
    main()
