"""What an engine says of itself, as far as that changes how tfjobs uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class EngineInfo:
    version: str
    cpus: int
    memory: int
    architecture: str  # As images name it: amd64 or arm64.
    is_podman: bool = False
    is_rootless: bool = False
    is_a_snap: bool = False
    remaps_users: bool = False  # A daemon with --userns-remap.
    limits_memory: bool = True
    limits_cpus: bool = True
    storage: str = ""
    details: str = ""  # For a bug report.

    @classmethod
    def of(cls, api: Any) -> Self:
        """Asks the engine behind the SDK's client."""
        version = api.version()
        info = cls.from_answers(api.info(), version)
        if not info.is_podman:
            return info
        answer = api.get(f"{api.base_url}/v{version['Version']}/libpod/info", timeout=api.timeout)
        answer.raise_for_status()
        return info.corrected_by_podman(answer.json()["host"])

    @classmethod
    def from_answers(cls, info: Mapping[str, Any], version: Mapping[str, Any]) -> Self:
        options = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
        return cls(
            version=info["ServerVersion"],
            cpus=info["NCPU"],
            memory=info["MemTotal"],
            architecture=version["Arch"],
            is_podman=any("Podman" in part["Name"] for part in version.get("Components") or ()),
            is_rootless="name=rootless" in options,
            is_a_snap=info.get("DockerRootDir", "").startswith("/var/snap/"),
            remaps_users="name=userns" in options,
            limits_memory=info.get("MemoryLimit", True),
            limits_cpus=info.get("CpuCfsQuota", True),
            storage=info.get("Driver", ""),
            details=(
                f"{info.get('OperatingSystem')}, kernel {info.get('KernelVersion')}, "
                f"{version['Arch']}, cgroup v{info.get('CgroupVersion', 1)} "
                f"({info.get('CgroupDriver')}), {info.get('DefaultRuntime')}, {info.get('Driver')}"
            ),
        )

    def corrected_by_podman(self, host: Mapping[str, Any]) -> Self:
        """Through Docker's API, a rootless Podman may claim to be rootful and to have limits."""
        controllers = host.get("cgroupControllers") or ()
        return replace(
            self,
            is_rootless=host["security"]["rootless"],
            limits_memory="memory" in controllers,
            limits_cpus="cpu" in controllers,
        )

    @property
    def product(self) -> str:
        return "Podman" if self.is_podman else "Docker"

    @property
    def passes_gpus(self) -> bool:
        """Whether it reads a request for GPUs. Before version 5, Podman ignores one."""
        return not self.is_podman or int(self.version.partition(".")[0]) >= 5
