"""Checks that an install needs no compiler on either Mac or either Linux architecture.

Installers take the newest release that is allowed, and build it if it has no wheel. So the releases
are chosen first, as they would choose them, and only then is each required to have a wheel.
"""

import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PLATFORMS = (
    "aarch64-apple-darwin",
    "x86_64-apple-darwin",
    "aarch64-manylinux_2_28",
    "x86_64-manylinux_2_28",
)
PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
REQUIREMENTS = "\n".join(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["demo"])
PYTHONS = [each.split()[-1] for each in PROJECT["classifiers"] if ":: Python :: 3." in each]


def resolve(requirements: str, platform: str, python: str, *options: str) -> str:
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--system-certs"]
    command += ["--python", sys.executable, "--python-platform", platform]
    command += ["--python-version", python, *options]
    done = subprocess.run(command, input=requirements, capture_output=True, text=True, check=True)
    return done.stdout


def problem(target: tuple[str, str]) -> str:
    try:
        chosen = resolve(REQUIREMENTS, *target)
        resolve(chosen, *target, "--only-binary", ":all:", "--no-deps", "--offline")
    except subprocess.CalledProcessError as error:
        return f"On {target[0]} with Python {target[1]}:\n{error.stderr}"
    return ""


def main() -> None:
    with ThreadPoolExecutor(4) as threads:
        problems = "".join(threads.map(problem, product(PLATFORMS, PYTHONS)))
    if problems:
        sys.exit(f"{problems}If a release has no wheel, keep it out in pyproject.toml.")
    print(f"Wheels for {len(PLATFORMS)} platforms and Python {PYTHONS[0]} to {PYTHONS[-1]}.")


if __name__ == "__main__":
    main()
