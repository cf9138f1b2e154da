"""Where a results folder's attempts run. It keeps this for commands that get no manifest."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import RootModel

from tfjobs_worker.protocol.transport.shipments import Keys

from ...core.errors import MachineError, UsageError
from ...store.folder import ResultsFolder
from ...store.serialization import load, save
from .objects import FOLDER_LABEL

REGISTRY_VARIABLE, STORE_VARIABLE = "TFJOBS_KUBERNETES_REGISTRY", "TFJOBS_KUBERNETES_STORE"
_FILE = ".kubernetes.json"


@dataclass(frozen=True)
class ClusterSite:
    """One results folder's share of a namespace and of a store."""

    context: str | None
    namespace: str
    store: str
    results: str  # The folder's path when this was made, by which a copy of it is known.
    id: str = ""

    @property
    def selector(self) -> str:
        return f"{FOLDER_LABEL}={self.id}"

    @property
    def attempts(self) -> str:
        return f"{self.id}/attempts"

    def keys_of(self, job_name: str) -> Keys:
        return Keys(f"{self.attempts}/{job_name}")

    def __str__(self) -> str:
        context = f" of {self.context}" if self.context else ""
        return f"the namespace {self.namespace}{context} and {self.store.partition('?')[0]}"


def read_sites(results: ResultsFolder) -> list[ClusterSite]:
    """Returns the sites that may hold something of the folder's, with the present one last."""
    path = results.path / _FILE
    try:
        return load(path, list[ClusterSite])
    except FileNotFoundError:
        return []
    except ValueError:
        raise MachineError(
            f"{path} is damaged. Remove it, and delete the Jobs with the label {FOLDER_LABEL} "
            "that these results left."
        ) from None


def write_sites(results: ResultsFolder, sites: list[ClusterSite]) -> None:
    if sites:
        save(results.path / _FILE, RootModel[list[ClusterSite]](sites), durable=True)
    else:
        (results.path / _FILE).unlink(missing_ok=True)


def own_sites(results: ResultsFolder) -> list[ClusterSite]:
    return [site for site in read_sites(results) if not _is_borrowed(site, results)]


def _is_borrowed(site: ClusterSite, results: ResultsFolder) -> bool:
    """Returns whether the folder is a copy of another, which still has that site."""
    if site.results == str(results.path):
        return False
    return any(other.id == site.id for other in read_sites(ResultsFolder(Path(site.results))))


def is_at(site: ClusterSite, wanted: ClusterSite) -> bool:
    return replace(site, id="", results=wanted.results) == wanted


def move_to(wanted: ClusterSite, results: ResultsFolder) -> ClusterSite:
    """Makes this the folder's present site, and returns it with its id."""
    sites = own_sites(results)
    known = next((site for site in sites if is_at(site, wanted)), None)
    site = replace(wanted, id=known.id if known else uuid.uuid4().hex[:16])
    write_sites(results, [*(each for each in sites if each is not known), site])
    return site


def setting(given: str | None, key: str, variable: str, check: Callable[[str], str]) -> str:
    """Returns the manifest's value, or else the site's default. Raises UsageError for neither."""
    if given:
        return given
    if not os.environ.get(variable):
        raise UsageError(
            f'--executor kubernetes needs a {key}. Add "kubernetes": {{"{key}": "..."}} to the '
            f"manifest, or set {variable}."
        )
    try:
        return check(os.environ[variable])
    except ValueError as error:
        raise UsageError(f"{variable} {error}") from None
