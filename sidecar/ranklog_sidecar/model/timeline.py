"""How much of its time a rank has spent waiting, over its whole life, in a fixed space."""

from msgspec import Struct

MOST_BINS = 128
FULL = 200
UNKNOWN = 255


class Timeline(Struct, array_like=True):
    """A byte for each bin, from 0 to `FULL`. Bins lie at multiples of their width, which doubles as it must."""

    first: int
    """The number of the first bin, counted from the epoch."""
    width: int = 2
    shares: bytes = b""
    looks: int = 0
    waits: int = 0
    """These two are of the last bin."""

    def add(self, now: float, looks: int, waits: int) -> None:
        while now // self.width - self.first >= MOST_BINS:
            self._widen()
        if (new := int(now // self.width) - self.first + 1 - len(self.shares)) > 0:
            self.shares = self.shares + bytes([UNKNOWN]) * new
            self.looks = 0
            self.waits = 0
        self.looks = self.looks + looks
        self.waits = self.waits + min(waits, looks)
        if self.looks:
            self.shares = self.shares[:-1] + bytes([round(FULL * self.waits / self.looks)])

    def _widen(self) -> None:
        shares = bytes([UNKNOWN]) * (self.first % 2) + self.shares
        pairs = ([share for share in shares[n : n + 2] if share != UNKNOWN] for n in range(0, len(shares), 2))
        self.shares = bytes(sum(pair) // len(pair) if pair else UNKNOWN for pair in pairs)
        self.first = self.first // 2
        self.width = self.width * 2
