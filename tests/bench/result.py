"""One line of the benchmark's table."""

from dataclasses import dataclass

HEADING = f"{'Measure':<58} {'Figure':>8} {'Target':>8}  {'':<6}  From"


@dataclass(frozen=True)
class Result:
    measure: str
    figure: float
    detail: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        return ((self.at_most is not None and self.figure > self.at_most)
                or (self.at_least is not None and self.figure < self.at_least))

    def __str__(self) -> str:
        target = ""
        if self.at_most is not None:
            target = f"<= {self.at_most:g}"
        if self.at_least is not None:
            target = f">= {self.at_least:g}"
        verdict = "MISSED" if self.missed else "met" if target else ""
        return f"{self.measure:<58} {self.figure:>8.2f} {target:>8}  {verdict:<6}  {self.detail}"
