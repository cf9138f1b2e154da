"""A local sample never stands in for a volume claim. The record of a claim plays the cluster."""

from support import Project
from tfjobs.store.claims import record_claims
from tfjobs.store.folder import ResultsFolder


def test_only_results_from_a_claim_keep_other_data_out(tmp_path):
    project = Project(tmp_path)
    results = ResultsFolder(project.results)
    project.write("photos/cat", "1")
    project.job("open('photos/dog')", data=["photos"])
    project.launch(expect=1)
    record_claims(results, "train", {"photos": "misspelt"})
    project.job("import tfjobs_worker; tfjobs_worker.log(n=1)", data=["photos"])
    project.launch()

    record_claims(results, "train", {"photos": "datasets"})
    refusal = project.launch(expect=2).output
    assert "now comes from this machine" in refusal and "from the claim datasets" in refusal
    assert "read photos from the claim datasets" in project.run("debug", "train").output
