"""A potential as jobs and results record it, and as a reader sees it. None of this needs torch."""

from typing import Any, Self

from pydantic import BaseModel, Field

from mirrorlab.own_code import code_digest

_SYMBOLS = {"beta": "β", "l1": "λ"}


class PotentialConfig(BaseModel, frozen=True, extra="allow"):
    """A potential's name, with the keys of its file that build it: `_target_` and the class's arguments."""

    name: str
    source_hash: str = Field(default="", exclude_if=lambda digest: not digest)

    @property
    def target(self) -> str:
        return str((self.model_extra or {}).get("_target_", "mirrorlab.PNorm"))

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key != "_target_"}

    def with_source_hash(self) -> Self:
        """A user's own class comes with a hash of its code, so that edits are noticed."""
        if self.target.startswith("mirrorlab."):
            return self
        return self.model_copy(update={"source_hash": code_digest(self.target, "the potential")})

    def label(self, *remarks: str) -> str:
        """For a report, such as "l1 (q = 1.1)"."""
        details = [*(f"{_SYMBOLS.get(key, key)} = {value:g}" for key, value in self._numbers()), *remarks]
        return f"{self.name} ({', '.join(details)})" if details else self.name

    def run_name(self) -> str:
        """For a progress bar or MLflow, such as "l1 q=1.1"."""
        return " ".join([self.name, *(f"{key}={value:g}" for key, value in self._numbers())])

    def _numbers(self) -> list[tuple[str, float]]:
        return [(key, value) for key, value in self.arguments.items() if type(value) in (int, float)]
