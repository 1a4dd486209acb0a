"""Running a plug-in file and its siblings as a private package, which pickles carry as source.

Each run gets a package name of its own and leaves `sys.path` alone, so files of one name do not
meet, an edit takes effect, and no installed module is shadowed.
"""

import ast
import builtins
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar


def run_file(path: Path) -> ModuleType:
    """The module that the file defines, as it and its siblings stand now."""
    return _Package(path.resolve()).run()


def plugin_sources(module_name: str) -> list[bytes] | None:
    """What a module's plug-in was run from, siblings included; None for any other module."""
    package = _Finder.packages.get(module_name.partition(".")[0])
    return None if package is None else [package.sources[path] for path in sorted(package.sources)]


class _Package(SourceLoader):
    """The sources of a plug-in file and of all that it imports from its folder."""

    def __init__(self, path: Path) -> None:
        self.name = f"_strategy_{uuid.uuid4().hex}"
        self.main = f"{self.name}.{path.stem.replace('.', '_')}"
        if (path.with_suffix("") / "__init__.py").is_file():
            # A package of the same name stands beside the file.
            self.main += "_py"
        #: The names that an absolute import finds in the folder.
        self.siblings: set[str] = set()
        self.files = {self.name: str(path.with_name("__init__.py")), self.main: str(path)}
        self.sources = {str(path): path.read_bytes()}
        self._add_imports(path, path)

    def _add_imports(self, file: Path, main: Path) -> None:
        depth = len(file.relative_to(main.parent).parts)
        for name, is_relative in _imported_names(self.sources[str(file)], depth):
            found = _files_of(main.parent / name)
            if not found or not (is_relative or _is_sibling(name, main)):
                continue
            if not is_relative:
                self.siblings.add(name)
            for each in found:
                parts = each.relative_to(main.parent).with_suffix("").parts
                self.files[".".join([self.name, *parts]).removesuffix(".__init__")] = str(each)
                if str(each) not in self.sources and each.is_file():
                    self.sources[str(each)] = each.read_bytes()
                    self._add_imports(each, main)

    def run(self) -> ModuleType:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        _Finder.packages.setdefault(self.name, self)
        return import_module(self.main)

    def get_filename(self, fullname: str) -> str:
        return self.files[fullname]

    def get_data(self, path: str) -> bytes:
        # A folder needs no __init__.py.
        return self.sources.get(path, b"")

    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(module.__name__)
        assert code is not None
        module.__name__ = _ModuleName(module.__name__)
        # Import statements look here, also those in a hook that runs much later.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(code, vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or first not in self.siblings:
            return builtins.__import__(name, globals, locals, fromlist, level)
        return builtins.__import__(name, {"__package__": self.name}, locals, fromlist, 1)


class _Finder:
    packages: ClassVar[dict[str, _Package]] = {}

    @classmethod
    def find_spec(cls, name: str, *where: Any) -> ModuleSpec | None:
        package = cls.packages.get(name.partition(".")[0])
        return spec_from_loader(name, package) if package and name in package.files else None


class _ModuleName(str):
    """Pickle stores a class or function as its module's name, so the name brings the sources."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (_Finder.packages[self.partition(".")[0]], str(self))


def _restore(package: _Package, module_name: str) -> str:
    try:
        package.run()
    except Exception as error:
        raise ValueError(
            f"The stored copy of {package.files[package.main]} cannot be run here: "
            f"{type(error).__name__}: {error}"
        ) from error
    return module_name


def _imported_names(source: bytes, depth: int) -> Iterator[tuple[str, bool]]:
    """What a file may import from the folder `depth` levels up, and whether it does so by dots."""
    # A broken file is reported if it is ever run.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from ((alias.name.partition(".")[0], False) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                yield from ((name.partition(".")[0], node.level > 0) for name in names)


def _files_of(place: Path) -> list[Path]:
    """A module's file, or all files of a package with an __init__.py for each of its folders."""
    if place.with_suffix(".py").is_file() and not (place / "__init__.py").is_file():
        return [place.with_suffix(".py")]
    files = sorted(place.rglob("*.py"))
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(place)}
    return [*files, *(folder / "__init__.py" for folder in sorted(folders))]


def _is_sibling(name: str, main: Path) -> bool:
    """Whether a name that is in the plug-in's folder goes before an installed one."""
    if name == "ctxnorm" or name in sys.stdlib_module_names:
        return False
    file = main.with_name(f"{name}.py")
    if (file.is_file() and file != main) or (main.parent / name / "__init__.py").is_file():
        return True
    # A plug-in may be named after the library that it wraps, and so may a folder of anything.
    installed = find_spec(name)
    return not (installed and installed.origin) or Path(installed.origin).resolve() == main
