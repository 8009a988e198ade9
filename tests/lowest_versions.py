"""Print each dependency of pyproject.toml, extras included, pinned to the lowest version that it allows."""

import re
import tomllib
from pathlib import Path


def lowest_versions(project):
    requirements = list(project["dependencies"])
    for extra in project["optional-dependencies"].values():
        requirements += extra
    pins = []
    for requirement in requirements:
        bounded = re.fullmatch(r"([\w.-]+)>=([\d.]+)", requirement)
        if not bounded:
            raise ValueError(f"{requirement} has to be written as name>=version")
        pins.append(f"{bounded[1]}=={bounded[2]}")
    return sorted(set(pins))


if __name__ == "__main__":
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    print("\n".join(lowest_versions(settings["project"])))
