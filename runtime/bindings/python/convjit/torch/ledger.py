"""Keeps account of what the back end has taken, and of what it has left to PyTorch."""

import collections
import dataclasses


@dataclasses.dataclass
class Report:
    """Each counts the nodes of all the graphs that have been compiled."""

    taken: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    left: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def __str__(self) -> str:
        lines = []
        for title, counts in (("in convjit", self.taken), ("in PyTorch", self.left)):
            lines += [f"{title}:", *(f"{count:5}  {what}" for what, count in counts.most_common())]
        return "\n".join(lines)


running = Report()


def report(*, reset: bool = False) -> Report:
    """What runs where, in the graphs that have been compiled since the last reset."""
    so_far = Report(running.taken.copy(), running.left.copy())
    if reset:
        running.taken.clear()
        running.left.clear()
    return so_far
