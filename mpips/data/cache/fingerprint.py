"""Identifies rows by their content, so that a resume notices if they have changed."""

from collections.abc import Mapping
from dataclasses import dataclass

from mpips.data.cache.folder import digest_of


@dataclass(frozen=True)
class Fingerprint:
    text: str
    """What is saved."""
    former_text: str | None = None
    """What earlier releases saved on a processor without AVX-512, as `logs.py` explains."""

    @property
    def texts(self) -> list[str]:
        return [self.text] if self.former_text is None else [self.text, self.former_text]

    def matches(self, saved: str) -> bool:
        return saved in self.texts

    def derived(self, *recipe: object) -> "Fingerprint":
        """Return the fingerprint of rows that are made from these. `recipe` has JSON values that say how."""
        former_text = self.former_text and digest_of(self.former_text, *recipe)
        return Fingerprint(digest_of(self.text, *recipe), former_text)


def texts_of(fingerprints: Mapping[str, Fingerprint]) -> dict[str, str]:
    return {part: fingerprint.text for part, fingerprint in fingerprints.items()}
