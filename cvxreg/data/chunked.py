from typing import Any


def streams(X: Any) -> bool:
    return False
