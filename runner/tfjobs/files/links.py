"""What a container needs besides `data` for the links in it to lead where they do on the host."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ..core.errors import UsageError

Mounts = dict[str, str]  # a path in the container, to the host's path that is shown there

_MOST_IN_ONE_FOLDER = 16  # more targets than this, as in DVC's cache, are shown as their folder
_MOST_MOUNTS = 500
_MOST_HOPS = 40  # as in Linux
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")
# Showing the host's would hide the image's own.
SYSTEM_FOLDERS = frozenset(
    f"{top}{name}"
    for top in ("", "/usr", "/usr/local")
    for name in ("", "/bin", "/sbin", "/lib", "/lib64", "/share", "/etc")
) | {"/", "/opt", "/run", "/tmp", "/var", "/var/tmp"}


def mounts_for_links(
    shared: Iterable[Path], links: Collection[str], private: Iterable[Path]
) -> dict[Path, Path]:
    """Returns the further mounts that `links` need, given that the `shared` paths are mounted.

    No folder that holds a `private` path is shown merely to save on mounts.
    """
    given = {str(path): os.path.realpath(path) for path in shared}
    too_wide = SYSTEM_FOLDERS | {str(up) for path in private for up in (path, *path.parents)}
    mounts = dict(given)
    while missing := _missing_targets(mounts, links):  # a new mount may bring more links with it
        gathered = _gathered(missing, too_wide)
        mounts |= {place: os.path.realpath(source) for place, source in gathered.items()}
        if len(mounts) > _MOST_MOUNTS:
            raise UsageError(
                f"its links lead to over {_MOST_MOUNTS} separate places, such as "
                f"{min(missing.values())}, which is too many for a container; "
                "move those into a folder of their own"
            )
    return {Path(place): Path(source) for place, source in mounts.items() if place not in given}


def _missing_targets(mounts: Mounts, links: Collection[str]) -> Mounts:
    missing: Mounts = {}
    for place, source in mounts.items():
        for link in links:
            if not link.startswith(f"{source}/"):
                continue
            target, shown, is_there = _follow(place + link[len(source) :], link, mounts)
            if target in SYSTEM_FOLDERS or target.startswith(_KERNEL_FOLDERS):
                continue
            if not is_there:
                if os.path.exists(shown):
                    missing.setdefault(target, shown)
            elif not _same(shown, link) and os.path.exists(link):
                raise UsageError(
                    f"in a container, the link {link} would lead to {target} instead of "
                    f"{os.path.realpath(link)}; make it an absolute link"
                )
    return missing


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def _follow(place: str, link: str, mounts: Mounts) -> tuple[str, str, bool]:
    """Follows a link as the container's kernel would.

    Returns the path where that ends, the host's path for it, and whether a mount covers it.
    """
    ahead, hops = [os.path.basename(link)], 0
    place, host, is_there = os.path.dirname(place), os.path.dirname(link), True
    while ahead and hops <= _MOST_HOPS:
        part = ahead.pop()
        if part == "..":
            exists = is_there or place in SYSTEM_FOLDERS
            if not exists and not any(mount.startswith(f"{place}/") for mount in mounts):
                break  # even a folder that is only passed through has to be there
            place = os.path.dirname(place)
            shown = _shown_at(place, mounts)
            host, is_there = shown or os.path.dirname(os.path.realpath(host)), bool(shown)
        elif part not in ("", "."):
            inner, inner_host = os.path.join(place, part), os.path.join(host, part)
            if inner in mounts:
                place, host, is_there = inner, mounts[inner], True
            elif is_there and os.path.islink(inner_host):
                text, hops = os.readlink(inner_host), hops + 1
                ahead += reversed(text.split("/"))
                if text.startswith("/"):
                    place, host, is_there = "/", "/", False
            else:
                place, host = inner, inner_host
    return place, host, is_there


def _shown_at(place: str, mounts: Mapping[str, str]) -> str | None:
    above = place
    while above not in mounts and above != "/":
        above = os.path.dirname(above)
    return mounts[above] + place[len(above) :] if above in mounts else None


def _gathered(targets: Mounts, too_wide: Collection[str]) -> Mounts:
    """Replaces many targets under one folder with that folder, from the deepest upwards."""
    targets = dict(targets)
    for depth in range(max(place.count("/") for place in targets) - 1, 0, -1):
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for place, source in targets.items():
            folder = "/".join(place.split("/")[: depth + 1])
            if (rest := place[len(folder) :]) and source.endswith(rest):
                groups[folder, source.removesuffix(rest) or "/"].append(place)
        for (folder, source), members in groups.items():
            is_wanted = targets.get(folder) == source
            is_allowed = folder not in too_wide and source not in too_wide
            if is_wanted or (is_allowed and len(members) > _MOST_IN_ONE_FOLDER):
                for place in members:
                    del targets[place]
                targets[folder] = source
    return targets
