"""Building a job's image as for Docker, and pushing it to where the cluster can pull it."""

from ...core.errors import MachineError
from ...manifest import Job
from ..base import Runtime, Say
from ..container import variables_for_image
from ..docker.engine import Engine
from .pods import PodImage


def publish(job: Job, registry: str, wanted: str | None, say: Say) -> tuple[Runtime, PodImage]:
    """`wanted` is the nodes' architecture, if that is known."""
    try:
        engine = Engine()
    except MachineError as error:
        raise MachineError(f"images for Kubernetes are built with Docker, but {error}") from None
    tag = engine.image_for(job, say, wanted)
    preload = engine.variables_of(tag).get("LD_PRELOAD", "")
    architecture = engine.retrying(lambda: engine.api.inspect_image(tag))["Architecture"]
    image = PodImage(_push(engine, tag, registry, say), architecture)
    return Runtime("python3", tag, variables_for_image(job, preload)), image


def _push(engine: Engine, tag: str, registry: str, say: Say) -> str:
    """Returns the image's name by its digest. The registry is sent only the layers it lacks."""
    repository, _, version = f"{registry}/{tag}".rpartition(":")

    def push() -> str:
        engine.api.tag(tag, repository, version)
        digest, has_said = "", False
        for report in engine.api.push(repository, version, stream=True, decode=True):
            if "error" in report:
                raise MachineError(
                    f"{tag} could not be pushed to {repository}: {report['error']}. "
                    "Check `kubernetes.registry`, and log in with `docker login`."
                )
            if report.get("status") == "Pushing" and not has_said:
                say(f"pushing {repository}:{version}")
                has_said = True
            _, found, rest = report.get("status", "").partition("digest: ")
            digest = rest.split()[0] if found else digest
        return f"{repository}@{digest}" if digest else f"{repository}:{version}"

    return engine.retrying(push)
