from collections.abc import Iterator
from typing import Any


def kinked_routes(problem: Any, points: Any, solver: str, tol: float) -> Iterator[Any]:
    return iter(())
