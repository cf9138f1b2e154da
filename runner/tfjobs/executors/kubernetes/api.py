"""Requests to one namespace of a cluster, through the official client."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any

import urllib3

from ...core.errors import MachineError

Json = dict[str, Any]
_TIMEOUTS_S = (5, 30)  # To connect, and to read.
_WATCH_S = 240
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiKind(Enum):
    JOBS = "/apis/batch/v1/namespaces/{}/jobs"
    PODS = "/api/v1/namespaces/{}/pods"
    EVENTS = "/api/v1/namespaces/{}/events"
    SECRETS = "/api/v1/namespaces/{}/secrets"


class ApiError(Exception):
    """A request failed. Its text is the cluster's, and `status` is 0 if there was no answer."""

    def __init__(self, status: int, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s

    @property
    def is_about_a_quota(self) -> bool:
        return self.status in (403, 409) and "quota" in str(self)

    @property
    def is_forbidden(self) -> bool:
        """Whether no Role allows it. A quota or a policy refuses with the same status."""
        return self.status == 403 and " cannot " in str(self)

    @property
    def is_about_rights(self) -> bool:
        return self.status == 401 or self.is_forbidden

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later."""
        if self.status == 403 and "not yet ready" in str(self):  # Its admission is starting up.
            return True
        return self.status in (0, 408, 409, 410, 429) or self.status >= 500 or self.is_about_a_quota


class Api:
    """Reads the kubeconfig, and contacts nothing. Each request is made once, or raises ApiError.

    It uses the client's transport and not its generated classes, which take seconds to import.
    """

    def __init__(self, context: str | None, namespace: str | None) -> None:
        try:
            from kubernetes import client, config
        except ImportError:
            raise MachineError(
                "--executor kubernetes needs its client: pip install 'tfjobs[kubernetes]'"
            ) from None
        settings = client.Configuration()
        path = os.environ.get("KUBECONFIG") or "~/.kube/config"
        files = (os.path.expanduser(each) for each in path.split(os.pathsep))
        has_a_file = any(map(os.path.exists, files))
        try:
            if not has_a_file and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings)
                self.context, usual = None, _OWN_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(path, context, settings, persist_config=False)
                every, current = config.list_kube_config_contexts(path)
                chosen = next((each for each in every if each["name"] == context), current)
                self.context, usual = chosen["name"], chosen["context"].get("namespace")
        except Exception as error:  # The client passes on whatever YAML or a login plugin raises.
            problem = getattr(error, "problem", None) or error  # YAML's own text quotes the file.
            why = str(problem).rstrip(".") if has_a_file else "there is no such file"
            raise MachineError(
                f"the kubeconfig {path} cannot be used: {why}. "
                "Check KUBECONFIG and `kubernetes.context`, with `kubectl config get-contexts`."
            ) from None
        settings.retries, settings.connection_pool_maxsize = False, 16
        self.namespace: str = namespace or usual or "default"
        self.server: str = settings.host
        self._client = client.ApiClient(settings)
        self._failures = (urllib3.exceptions.HTTPError, OSError, client.ApiException, ValueError)

    @contextmanager
    def _answer(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None = None
    ) -> Iterator[Any]:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        timeouts = (_TIMEOUTS_S[0], _WATCH_S + 30) if "watch" in query else _TIMEOUTS_S
        try:
            request = self._client.param_serialize(
                method,
                path.format(self.namespace),
                query_params=list(query.items()),
                header_params=headers,
                body=body,
                auth_settings=["BearerToken"],
            )
            answer = self._client.call_api(*request, _request_timeout=timeouts).response
            try:
                if answer.status >= 300:
                    raise _refusal(answer)
                yield answer
            finally:
                if not answer.isclosed():
                    answer.close()
                answer.release_conn()
        except self._failures as error:
            cause: BaseException = error
            while inner := cause.__cause__:
                cause = inner
            why = getattr(cause, "strerror", None) or cause
            raise ApiError(0, f"{self.server} does not answer ({why})") from error

    def _json(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None = None
    ) -> Json:
        with self._answer(method, path, query, body) as answer:
            return dict(json.loads(answer.data))

    def list(self, kind: ApiKind, **query: str) -> Json:
        return self._json("GET", kind.value, query)

    def create(self, kind: ApiKind, body: Json, *, dry_run: bool = False) -> Json:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self._json("POST", kind.value, query, body)

    def delete_job(self, name: str) -> None:
        """Deletes the Job if it exists. The cluster then deletes its pod and its Secret."""
        try:
            self._json(
                "DELETE", f"{ApiKind.JOBS.value}/{name}", {"propagationPolicy": "Background"}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def watch(self, kind: ApiKind, selector: str, version: str) -> Iterator[tuple[str, Json]]:
        """Yields the type and the object of each change after that version, for some minutes."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_S)}
        query |= {"labelSelector": selector, "resourceVersion": version}
        with self._answer("GET", kind.value, query) as answer:
            for line in answer:
                change = json.loads(line)
                if change["type"] == "ERROR":  # As when the version has expired.
                    raise ApiError(change["object"]["code"], change["object"]["message"])
                yield change["type"], change["object"]


def _refusal(answer: Any) -> ApiError:
    message, pause = answer.data.decode(errors="replace")[:500], 0.0
    with suppress(ValueError, KeyError, TypeError):  # A proxy may have answered.
        message = json.loads(answer.data)["message"]
    with suppress(ValueError):
        pause = float(answer.headers.get("Retry-After", 0))
    return ApiError(answer.status, message.strip() or f"status {answer.status}", pause)
