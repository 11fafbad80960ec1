import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_lists_every_folder_and_every_kind_of_file():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [ROOT / name.partition(".")[2].replace(".", "/") for name in config["packages"]]
    patterns = ["*.py", *config["package-data"]["*"]]
    shipped = {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    present = (path for top in config["package-dir"].values() for path in (ROOT / top).rglob("*"))
    assert {path for path in present if path.is_file() and path.suffix != ".pyc"} == shipped
