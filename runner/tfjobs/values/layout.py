"""Which of the project's folders Python imports from: `src/`, and what `pip install -e` added."""

import ast
import os
import site
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfjobs_worker.protocol.text import decode

# In the working folder: a link for each package whose folder has another name than it has.
RENAMED_PACKAGES = ".tfjobs-packages"
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass
class Layout:
    """Paths are relative to the project."""

    folders: list[str] = field(default_factory=list)  # searched before the installed packages
    renamed: dict[str, str] = field(default_factory=dict)  # a package's name, to its folder
    # Modules that an editable install takes from outside the project, with their places.
    outside: dict[str, Path] = field(default_factory=dict)

    @property
    def search_path(self) -> list[str]:
        return self.folders + [RENAMED_PACKAGES] * bool(self.renamed)

    @property
    def links(self) -> dict[str, Path]:
        return {f"{RENAMED_PACKAGES}/{n}": Path("..", path) for n, path in self.renamed.items()}

    def places_of(self, stem: str) -> Iterator[str]:
        """Yields where a module such as `pkg/models` may be, less the .py."""
        yield from (os.path.normpath(f"{folder}/{stem}") for folder in self.folders)
        package, slash, rest = stem.partition("/")
        if package in self.renamed:
            yield os.path.normpath(self.renamed[package] + slash + rest)
        yield f"src/{stem}"  # the worker looks there last in any project


def read_layout(root: Path, sources: Collection[str], other_python: str | None = None) -> Layout:
    """Reads the build settings, and the editable installs of the environments in sight."""
    layout, sources = Layout(), [name for name in sources if name.endswith(".py")]
    for package, path in [*_declared(root, sources), *_editable_installs(root, other_python)]:
        path = Path(os.path.normpath(path))
        path = path if path.is_relative_to(root) else Path(os.path.realpath(path))
        if not path.is_relative_to(root):
            names = [package] if package else _modules_in(path)
            layout.outside |= dict.fromkeys(names, path)
            continue
        place = path.relative_to(root)
        if place.parts and not any(n.startswith((f"{place}/", f"{place}.py")) for n in sources):
            continue  # trials get no code from there
        parts = tuple(package.split(".")) if package else ()
        depth = len(place.parts) - len(parts)
        if depth >= 0 and place.parts[depth:] == parts:
            layout.folders.append(str(Path(*place.parts[:depth])))
        elif len(parts) == 1:
            layout.renamed[package] = str(place)
    layout.folders = list(dict.fromkeys(layout.folders))
    return layout


def _modules_in(folder: Path) -> list[str]:
    packages = (path.parent.name for path in folder.glob("*/__init__.py"))
    return [*packages, *(path.stem for path in folder.glob("*.py"))]


def _declared(root: Path, sources: Collection[str]) -> Iterator[tuple[str, Path]]:
    """Yields a package's name and its path, or no name and a folder of packages."""
    if "src/__init__.py" not in sources and any((root / name).exists() for name in _BUILD_FILES):
        yield "", root / "src"
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        settings = tomllib.loads(decode((root / "pyproject.toml").read_bytes()))
        settings = settings["tool"]["setuptools"]
        yield from ((name, root / path) for name, path in settings.get("package-dir", {}).items())
        yield from (("", root / path) for path in settings["packages"]["find"]["where"])


def _editable_installs(root: Path, other_python: str | None) -> Iterator[tuple[str, Path]]:
    """Yields the same for the two forms of an editable install: a .pth file, and a finder."""
    for folder in _site_folders(root, other_python):
        for file in sorted(folder.glob("*.pth")):
            with suppress(OSError, ValueError):
                for line in map(str.rstrip, decode(file.read_bytes()).splitlines()):
                    is_a_path = line and not line.startswith(("#", "import ", "import\t"))
                    if is_a_path and not _holds_installed_packages(folder / line):
                        yield "", folder / line
        for file in sorted(folder.glob("__editable___*_finder.py")):
            with suppress(OSError, ValueError, SyntaxError):
                yield from _mapping_in(ast.parse(file.read_bytes()).body)


def _holds_installed_packages(folder: Path) -> bool:
    """A .pth file may also name another environment's packages, or an egg among its own."""
    if folder.suffix == ".egg":
        return True
    # Only an installer writes RECORD. Building a project leaves metadata without it.
    return any(folder.glob("*.dist-info/RECORD"))


def _site_folders(root: Path, other_python: str | None) -> Iterator[Path]:
    yield from map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    environments = [mark.parent for mark in sorted(root.glob("*/pyvenv.cfg"))]
    if other_python:
        environments.append((root / os.path.expanduser(other_python)).parent.parent)
    for environment in environments:
        yield from environment.glob("lib/python3*/site-packages")


def _mapping_in(statements: Iterable[ast.stmt]) -> Iterator[tuple[str, Path]]:
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if ast.unparse(target) == "MAPPING" and isinstance(statement.value, ast.Dict):
                mapping = ast.literal_eval(statement.value)
                yield from ((name, Path(path)) for name, path in mapping.items())
