"""Writes ONNX models, by hand or at random."""

import math
import random

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


class Writer:
    def __init__(self, opset=21, dtype=np.float32, seed=0):
        self.opset, self.dtype, self.numbers = opset, np.dtype(dtype), np.random.default_rng(seed)
        self.inputs, self.constants, self.nodes = [], [], []

    def input(self, name, shape, dtype=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, scale=1.0, shift=0.0):
        return self.constant((self.numbers.standard_normal(shape) * scale + shift).astype(self.dtype))

    def __call__(self, op, *inputs, count=1, **attributes):
        """An input is a name, a real number, or a list of integers."""
        names = [
            given
            if isinstance(given, str)
            else self.constant(np.array(given, self.dtype if isinstance(given, float) else np.int64))
            for given in inputs
        ]
        outputs = [f"t{len(self.nodes)}.{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs[0] if count == 1 else outputs

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def file(self, *outputs):
        return self.model(*outputs).SerializeToString()


def inverted_residual(side):
    write = Writer()
    y = write("Relu", write("Conv", write.input("x", [1, 16, side, side]), write.weights(96, 16, 1, 1)))
    y = write("Relu", write("Conv", y, write.weights(96, 1, 3, 3), group=96, pads=[1] * 4))
    return write.file(write("Add", write("Conv", y, write.weights(16, 96, 1, 1)), "x"))


def in_onnxruntime(file, **inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(file, options).run(None, inputs)


class RandomGraph:
    """Each of its steps reads recent tensors, so that there are long chains as well as forks."""

    def __init__(self, seed):
        self.random, self.write = random.Random(seed), Writer(seed=seed)
        choose = self.random.choice
        shape = [
            choose([1, 1, 2]),
            choose([1, 3, 4, 8, 16, 24, 40]),
            *(self.random.randint(1, 12) for _ in range(choose([1, 2, 2, 2, 3]))),
        ]
        self.x = self.write.numbers.standard_normal(shape).astype(np.float32)
        self.shapes = {self.write.input("x", shape): shape}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += 3 * [self.add_convolution, self.add_binary, self.add_unary] + [self.add_concat, self.add_batch_norm]
        wanted = self.random.randint(2, 16)
        while len(self.shapes) < wanted:
            x = list(self.shapes)[-min(choose([1, 1, 1, 1, 2, 3, 5]), len(self.shapes))]
            if (made := choose(steps)(x, list(self.shapes[x]))) and math.prod(made[1]) < 50_000:
                self.shapes[made[0]] = made[1]
        read = {name for node in self.write.nodes for name in node.input}
        self.outputs = [name for name in self.shapes if name not in read or self.random.random() < 0.1] or ["x"]

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def add_convolution(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return None
        choose, axes = self.random.choice, len(shape) - 2
        groups, kernel, stride = choose([1, 1, 1, shape[1]]), choose([1, 1, 3]), choose([1, 1, 1, 2])
        filters = shape[1] if groups > 1 else choose([shape[1], shape[1], 2, 8, 16, 20])
        is_transposed, scale = self.random.random() < 0.15, (shape[1] / groups * kernel**axes) ** -0.5
        w = self.write.weights(
            *((shape[1], filters // groups) if is_transposed else (filters, shape[1] // groups)),
            *[kernel] * axes,
            scale=scale,
        )
        keys = {"group": groups, "strides": [stride] * axes, "pads": [kernel // 2] * 2 * axes}
        y = self.write(
            "ConvTranspose" if is_transposed else "Conv", x, w, *choose([[], [self.write.weights(filters)]]), **keys
        )
        return y, [
            shape[0],
            filters,
            *((n - 1) * stride + 1 if is_transposed else (n - 1) // stride + 1 for n in shape[2:]),
        ]

    def add_pooling(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return None
        axes, stride, op = len(shape) - 2, self.random.choice([1, 2]), self.random.choice(["MaxPool", "AveragePool"])
        if self.random.random() < 0.3:
            return self.write(f"Global{op}", x), shape[:2] + [1] * axes
        y = self.write(op, x, kernel_shape=[3] * axes, strides=[stride] * axes, pads=[1] * 2 * axes)
        return y, shape[:2] + [(n - 1) // stride + 1 for n in shape[2:]]

    def add_unary(self, x, shape):
        write = self.write
        forms = [
            lambda op=op: write(op, x)
            for op in (
                "Relu",
                "Relu",
                "Sigmoid",
                "Tanh",
                "Abs",
                "Neg",
                "Erf",
                "Softplus",
                "Elu",
                "LeakyRelu",
                "Sin",
                "Gelu",
                "Identity",
            )
        ]
        forms += [
            lambda: write("Mul", x, write("Sigmoid", x)),
            lambda: write("Mul", write("HardSigmoid", x, alpha=1 / 6), x),
            lambda: write("Mul", write("Mul", x, write("Add", write("Erf", write("Div", x, 2**0.5)), 1.0)), 0.5),
            lambda: write("Clip", x, 0.0, self.random.choice([6.0, 1.5])),
            lambda: write("Log", write("Add", write("Pow", x, 2.0), 1.5)),
            lambda: write("Cast", write("Cast", x, to=11), to=1),
        ]
        return self.random.choice(forms)(), shape

    def add_binary(self, x, shape):
        def fits(other):
            return len(other) == len(shape) and all(m in (1, n) for m, n in zip(other, shape, strict=True))

        each_channel = [n if d == 1 else 1 for d, n in enumerate(shape)]
        part = self.random.choice([each_channel, each_channel, [], shape, shape[-1:]])
        others = [name for name, other in self.shapes.items() if fits(other)]
        operands = [x, self.random.choice(others) if self.random.random() < 0.6 else self.write.weights(*part)]
        self.random.shuffle(operands)
        return self.write(self.random.choice(["Add", "Add", "Add", "Mul", "Sub", "Max", "Min"]), *operands), shape

    def add_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        statistics = [self.write.weights(shape[1]) for _ in range(3)] + [
            self.write.weights(shape[1], scale=0.1, shift=1)
        ]
        return self.write("BatchNormalization", x, *statistics), shape

    def add_norm(self, x, shape):
        write, kind, axis = self.write, self.random.randrange(3), self.axis(shape)
        if kind == 0:
            return write(self.random.choice(["Softmax", "LogSoftmax"]), x, axis=axis), shape
        if kind == 1 or len(shape) < 3:
            return write(
                "LayerNormalization",
                x,
                write.weights(*shape[axis:]),
                write.weights(*shape[axis:]),
                axis=axis,
                epsilon=0.1,
            ), shape
        groups = self.random.choice([n for n in (1, 2, 4, shape[1]) if shape[1] % n == 0])
        normed = write(
            "InstanceNormalization",
            write("Reshape", x, [0, groups, -1]),
            write.weights(groups),
            write.weights(groups),
            epsilon=0.1,
        )
        return write("Reshape", normed, write("Shape", x)), shape

    def add_reduction(self, x, shape):
        axes, keeps = (
            self.random.sample(range(len(shape)), self.random.randint(1, len(shape))),
            self.random.random() < 0.7,
        )
        kept = [1 if d in axes else n for d, n in enumerate(shape) if keeps or d not in axes]
        op = self.random.choice(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
        return (self.write(op, x, axes, keepdims=int(keeps)), kept) if kept else None

    def add_product(self, x, shape):
        if len(shape) >= 2 and self.random.random() < 0.5:
            turned = self.write("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
            return self.write("Div", self.write("MatMul", x, turned), float(shape[-1])), [*shape[:-1], shape[-2]]
        columns = self.random.choice([1, 5, 32])
        y = self.write("MatMul", x, self.write.weights(shape[-1], columns, scale=shape[-1] ** -0.5))
        return self.write("Add", y, self.write.weights(columns)), [*shape[:-1], columns]

    def add_concat(self, x, shape):
        axis = self.random.choice([1 % len(shape), self.axis(shape)])
        alike = [
            name
            for name, other in self.shapes.items()
            if len(other) == len(shape) and np.array_equal(np.delete(other, axis), np.delete(shape, axis))
        ]
        parts = [*self.random.choices(alike, k=self.random.randint(1, 2)), x]
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        return self.write("Concat", *parts, axis=axis), shape

    def add_slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice([1, 1, 1, 2, -1, -2])
        start, end = self.random.randrange(shape[axis]), 99999 if step > 0 else -99999
        shape[axis] = len(range(shape[axis])[start:end:step])
        return self.write("Slice", x, [start], [end], [axis], [step]), shape

    def add_swap(self, x, shape):
        axis = self.axis(shape)
        if shape[axis] < 2:
            return None
        first, second = self.write("Split", x, count=2, axis=axis, num_outputs=2)
        return self.write(
            "Concat",
            *self.random.choice([(second, first), (first, second), (first, self.write("Relu", second))]),
            axis=axis,
        ), shape

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        indices = [self.random.randrange(-shape[axis], shape[axis]) for _ in range(self.random.randint(1, 5))]
        shape[axis] = len(indices)
        return self.write("Gather", x, indices, axis=axis), shape

    def add_transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.write("Transpose", x, perm=order), [shape[d] for d in order]

    def add_reshape(self, x, shape):
        axis = self.axis(shape)
        if self.random.random() < 0.5 and axis + 1 < len(shape):
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        elif len(shape) < 7:
            factor = self.random.choice([n for n in (1, 2, 3, 4) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return self.write("Reshape", x, shape), shape

    def add_repeat(self, x, shape):
        repeats = [self.random.choice([1, 1, 2]) for _ in shape]
        if self.random.random() < 0.5:
            return self.write("Tile", x, repeats), [n * k for n, k in zip(shape, repeats, strict=True)]
        shape = [3 if n == 1 and k > 1 else n for n, k in zip(shape, repeats, strict=True)]
        return self.write("Expand", x, shape), shape

    def add_pad(self, x, shape):
        pads = [
            self.random.randint(0, min(n - 1, 2)) if d >= 2 or self.random.random() < 0.1 else 0
            for _ in range(2)
            for d, n in enumerate(shape)
        ]
        mode = self.random.choice(["constant", "constant", "reflect", "edge", "wrap"])
        y = self.write("Pad", x, pads, self.random.choice([0.0, 0.0, 1.5]), mode=mode)
        return y, [n + pads[d] + pads[d + len(shape)] for d, n in enumerate(shape)]

    def add_resize(self, x, shape):
        if len(shape) != 4:
            return None
        sizes = shape[:2] + [self.random.choice([2 * n, 4 * n, n + 1, 7]) for n in shape[2:]]
        mode = self.random.choice(["nearest", "linear", "cubic"])
        coordinates = self.random.choice(["asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel"])
        if mode == "nearest":  # where a position falls on a boundary, the result would depend on its rounding
            sizes[2:], coordinates = [2 * n for n in shape[2:]], "asymmetric"
        return self.write(
            "Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor"
        ), sizes
