"""Samples of addresses: sections 9.1 and 10.1."""

from typing import NamedTuple

from kmem_encodings import MASK, Json


class Sample(NamedTuple):
    """Its weights are 0 for what is not kept."""
    bits: int
    seed: int

    def of_block(self, frame: int, order: int) -> int:
        if order >= self.bits:
            return 1
        folded = frame ^ (frame >> 3) ^ (frame >> 7) ^ self.seed
        return 0 if folded % (1 << self.bits) >> order else 1 << (self.bits - order)

    def of_object(self, ptr: int) -> int:
        zeros = (ptr & -ptr).bit_length() - 1
        return self.of_block((ptr & MASK) >> 12, max(zeros - 12, 0))

    def cell(self, frame: int) -> tuple[int, int]:
        """Its first frame, and that of the next."""
        start = frame >> self.bits << self.bits
        return start, start + (1 << self.bits)


def sample_of(stated: Json | None, bits_key: str = "bits") -> Sample | None:
    """`stated` is the facts' `sampling` or `carried`."""
    return None if stated is None else Sample(stated.get(bits_key, 0), int(stated["seed"], 16))
