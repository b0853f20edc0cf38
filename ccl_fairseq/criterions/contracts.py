"""What a criterion may ask of its task."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class InfersAlpha(Protocol):
    def inferred_alpha(self) -> float:
        """The default of --ccl-alpha, once the training set is loaded."""


@runtime_checkable
class LoadsCiphertexts(Protocol):
    def with_cipher_views(self, split: str, pairs: Any) -> Any:
        """The pairs, as a dataset whose batches also hold each source's ciphertexts."""
