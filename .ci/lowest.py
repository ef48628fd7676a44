"""Prints each dependency, pinned to the lower bound that pyproject.toml declares. Python 3.10 has no tomllib."""

import re
from pathlib import Path

dependencies = Path("pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\n]")[0]
for name, version in re.findall(r'^ +"([\w-]+)[^>]*>=([\d.]+)', dependencies, re.MULTILINE):
    print(f"{name}=={version}")
