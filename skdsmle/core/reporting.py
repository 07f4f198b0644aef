"""Warnings that point at the user's own line."""

import warnings
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack

_PACKAGE = Path(__file__).parents[1]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, from the nearest caller outside this package."""
    level = 1
    for frame, _ in walk_stack(currentframe()):
        if not Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
