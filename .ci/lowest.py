"""Prints pip constraints that hold each dependency at the lower bound that pyproject.toml declares."""

import re
from pathlib import Path

import tomllib

for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    name, version = re.match(r"([\w-]+)[^>]*>=([\d.]+)", requirement).groups()
    print(f"{name}=={version}")
