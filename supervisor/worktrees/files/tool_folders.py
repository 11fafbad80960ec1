"""Tells the folders that tools fill, dependencies and caches, from those that people do."""

import os
from pathlib import Path

_DEPENDENCIES = ("node_modules", "vendor", ".bundle", "__pypackages__")
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_PIS_PACKAGES = ("/.pi/npm", "/.pi/git")


def is_dependency(folder: str) -> bool:
    parent, name = os.path.split(folder)
    is_pis = folder.endswith(_PIS_PACKAGES) or parent.endswith(_PIS_PACKAGES)
    is_named = name in _DEPENDENCIES or name.endswith(".egg-info")
    return os.path.isdir(folder) and (is_pis or is_named or os.path.exists(f"{folder}/pyvenv.cfg"))


def is_rebuilt(folder: str) -> bool:
    """Whether it holds only what a tool would make again."""
    return is_dependency(folder) or os.path.basename(folder) in _CACHES


def lies_in_one(top: str, path: str) -> bool:
    """`path` is from `top`, and need not exist yet."""
    folders = Path(path).parents[:-1]
    return any(e.name in _DEPENDENCIES or is_rebuilt(os.path.join(top, e)) for e in folders)
