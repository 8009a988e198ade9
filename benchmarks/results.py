"""What the cases measure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    rate: float
    form: str = ""
    on_leading_part: bool = False


@dataclass(frozen=True)
class Comparison:
    """Rates from one run. `target` is the least ratio to the fastest peer that counts as met."""

    work: str
    unit: str
    rate: float
    peers: dict[str, Peer]
    target: float | None = None

    @property
    def fastest(self) -> str:
        return max(self.peers, key=lambda name: self.peers[name].rate)

    @property
    def ratio(self) -> float:
        return self.rate / self.peers[self.fastest].rate


@dataclass(frozen=True)
class Cost:
    """A time, a size or a growth. `limit` is the most that counts as met."""

    work: str
    unit: str
    value: float
    limit: float | None = None


Result = Comparison | Cost
