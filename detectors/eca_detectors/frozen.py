"""A frozen dataclass that caches its hash, for deeply nested values such as plan nodes."""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)

_HASH = "_hash"


@dataclass_transform(frozen_default=True)
def frozen(cls: Class) -> Class:
    made: Any = dataclass(frozen=True)(cls)
    walk = made.__hash__

    def known_hash(self: Any) -> int:
        if self._hash is None:
            object.__setattr__(self, _HASH, walk(self))
        return self._hash  # type: ignore[no-any-return]

    def without_hash(self: Any) -> dict[str, Any]:
        """The hash is not pickled, since text hashes differently in each process."""
        return {name: value for name, value in vars(self).items() if name != _HASH}

    made._hash, made.__hash__, made.__getstate__ = None, known_hash, without_hash
    return cls
