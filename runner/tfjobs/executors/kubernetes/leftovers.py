"""What `clean` removes from the namespaces and stores that a results folder has used."""

from collections.abc import Iterator
from functools import partial

from ...results.folder import ResultsFolder
from ..base import Removal
from .connection import Connection
from .site import own_sites, write_sites


def leftovers_of(results: ResultsFolder) -> Iterator[Removal]:
    """Raises MachineError for a store that does not answer. No attempt may be open."""
    for site in reversed(own_sites(results)):
        connection = Connection(site)
        sizes = connection.patiently(partial(connection.bucket.sizes, site.id), 5)
        what = f"code, data and Jobs in {site}"
        yield Removal(what, sum(sizes.values()), partial(_remove, connection, results))


def _remove(connection: Connection, results: ResultsFolder) -> None:
    connection.remove_all()
    write_sites(results, [site for site in own_sites(results) if site != connection.site])
