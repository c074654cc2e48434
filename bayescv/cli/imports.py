"""The user's own Python files on which a model file depends."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from bayescv.cli.console import LIBRARIES


def digest_of_sources(path: Path) -> str:
    """Digest a file and, however deeply, what it imports that is not an installed library.

    An import counts whether or not it has run yet, and a package counts whole.
    """
    digests: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in digests:
            source = file.read_bytes()
            digests[file] = hashlib.sha256(source).digest()
            waiting += [each for name in sorted(_imported(source)) for each in _files_of(name)]
    return hashlib.sha256(b"".join(digests.values())).hexdigest()


def _imported(source: bytes) -> set[str]:
    """Name the outermost package of each absolute import."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # A compiled module, or a file that is never imported.
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(str(module), level=0):
                    names.append(module)
    return {name.partition(".")[0] for name in names}


def _files_of(name: str) -> Iterator[Path]:
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return
    if spec is None:
        return
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    for place in map(Path, places):
        if not str(place / "_").startswith(LIBRARIES):
            files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
            yield from filter(Path.is_file, files)
