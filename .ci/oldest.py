"""Print pip constraints for the lowest versions that pyproject.toml allows."""

import tomllib
from pathlib import Path

# Their newest releases do not work with those versions: scikit-learn 1.6 reads no column names
# from polars 2, and matplotlib 3.9 calls names that pyparsing 3.3 deprecates.
OF_THEIR_TIME = ["pandas==2.2.*", "polars==1.22.*", "pyparsing==3.2.*"]

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
lowest = project["dependencies"] + project["optional-dependencies"]["plot"]
print(*(requirement.replace(">=", "==") for requirement in lowest), *OF_THEIR_TIME, sep="\n")
