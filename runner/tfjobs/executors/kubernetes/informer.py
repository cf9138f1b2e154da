"""A local copy of some of the cluster's objects, which a watch keeps current."""

import threading

from ...core.groups import grouped
from .api import Api, ApiError, ApiKind
from .objects import ObjectList, Resource

_LONGEST_PAUSE_S = 10.0


class Informer:
    """Lists once, and watches from there. After any failure it lists again."""

    def __init__(self, api: Api, kind: ApiKind, selector: str, changed: threading.Event) -> None:
        self._api, self._kind, self._selector, self._changed = api, kind, selector, changed
        self._objects: dict[str, Resource] = {}
        self._closed, self._has_tried = threading.Event(), threading.Event()
        self.failure: ApiError | None = None  # Why the copy may be out of date.
        threading.Thread(target=self._follow, daemon=True).start()

    def by_attempt(self) -> dict[str, list[Resource]]:
        self._has_tried.wait()
        return grouped(self._objects.copy().values(), lambda each: each.attempt)

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                version = self._list()
                while not self._closed.is_set():
                    version, pause = self._watch(version), 0.0
                    self._closed.wait(0.2)  # A proxy may end each watch at once.
            except ApiError as error:
                self.failure = None if error.status == 410 else error  # 410 is an expired watch.
                pause = max(min(2 * pause or 0.5, _LONGEST_PAUSE_S), error.retry_after_s)
            finally:
                self._has_tried.set()

    def _list(self) -> str:
        answer = self._api.list(self._kind, labelSelector=self._selector)
        listing = ObjectList[Resource].model_validate(answer)
        self._objects = {each.metadata.name: each for each in listing.items}
        self.failure = None
        self._has_tried.set()
        self._changed.set()
        return listing.metadata.resource_version

    def _watch(self, version: str) -> str:
        for change, content in self._api.watch(self._kind, self._selector, version):
            if self._closed.is_set():
                break
            seen = Resource.model_validate(content)
            version = seen.metadata.resource_version
            if change == "DELETED":
                self._objects.pop(seen.metadata.name, None)
            elif change != "BOOKMARK":
                self._objects[seen.metadata.name] = seen
            if any(container.state.terminated for container in seen.status.container_statuses):
                self._changed.set()
        return version
