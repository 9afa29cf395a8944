"""Cuts a 1-D convolution whose length varies into chunks of a fixed size, so that a new length compiles nothing."""

from typing import NamedTuple

from ..layouts import Shape
from ..operators import Convolution, Size

_UNIT = 12  # every size of Winograd's patches but one divides it
_LEAST_TRANSFORMED = 48
_MOST_CALLS = 64
_MOST_PRODUCTS = 2e9  # for each thread; past that, compiling takes less time than the chunks lose


class Chunk(NamedTuple):
    """A run of outputs as a layer of its own. As a rule only the first and the last have padding."""

    conv: Convolution
    inputs: range
    outputs: range


def _only(size: Size | str) -> int:
    return size if isinstance(size, int) else int(size[0])


class Line:
    """The one axis of a layer."""

    def __init__(self, conv: Convolution, x: Shape, w: Shape) -> None:
        self._conv, self._inputs, self._stride = conv, x[2], _only(conv.stride)
        self._step = self._stride if conv.is_transposed else 1  # between outputs that read alike
        self._reach = _only(conv.dilation) * (w[2] - 1) + 1
        self._pad, self._end = conv.sides[0] if conv.sides else (_only(conv.padding),) * 2
        if conv.is_transposed:
            length = (x[2] - 1) * self._stride + self._reach - self._pad - self._end + _only(conv.output_padding)
        else:
            length = (x[2] + self._pad + self._end - self._reach) // self._stride + 1
        self.y = (x[0], w[1] * conv.groups if conv.is_transposed else w[0], length)
        self._products = x[0] * w[0] * w[1] * w[2] * (x[2] if conv.is_transposed else length)

    def needs_plain_sums(self, chunk: Chunk) -> bool:
        """A chunk would hide a causal axis. A short one gains too little from transforms to pack another form."""
        may_be_causal = not self._conv.is_transposed and 0 < self._pad == self._reach - 1
        return may_be_causal or len(chunk.outputs) < _LEAST_TRANSFORMED * self._step

    def _runs(self) -> list[range]:
        length, unit = self.y[2], _UNIT * self._step
        if length < 2 * unit:
            return [range(length)]
        size = unit << max(length // 4 // unit, min(length // 2 // unit, 8)).bit_length() - 1
        # The others keep clear of the padding at the end, or each length would give one of them another share of it.
        margin = min(self._reach if self._conv.is_transposed else self._end // self._stride + 1, size - self._step)
        latest = (length - size - margin) // self._step * self._step
        starts = [*(min(start, latest) for start in range(0, length - size, size)), length - size]
        return [range(start, start + size) for start in starts]

    def chunks(self, threads: int) -> list[Chunk]:
        """All have one size, so the last ones overlap. There are none if the layer is better left as it is."""
        images, _, length = self.y
        if length < 1 or not 0 < self._products <= _MOST_PRODUCTS * threads:
            return []
        chunks = list(map(self._chunk, self._runs()))
        return chunks if images * len(chunks) <= _MOST_CALLS and all(chunk.inputs for chunk in chunks) else []

    def _chunk(self, outputs: range) -> Chunk:
        stride, reach, pad = self._stride, self._reach, self._pad
        if not self._conv.is_transposed:
            begin, end = outputs[0] * stride - pad, outputs[-1] * stride - pad + reach
            inputs = range(max(begin, 0), min(end, self._inputs))
            return Chunk(self._conv._replace(sides=((inputs.start - begin, end - inputs.stop),)), inputs, outputs)
        first = (outputs[0] + pad - max(reach - stride, 0)) // stride
        inputs = range(max(first, 0), min((outputs[-1] + pad) // stride + 1, self._inputs))
        before = outputs[0] + pad - inputs.start * stride
        after = (len(inputs) - 1) * stride + reach - before - len(outputs)
        conv = self._conv._replace(sides=((before, max(after, 0)),), output_padding=max(-after, 0))
        return Chunk(conv, inputs, outputs)
