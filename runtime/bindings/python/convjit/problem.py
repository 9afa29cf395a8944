"""Spells problems and options."""

from collections.abc import Iterable, Mapping

from .errors import InvalidError

TYPES = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}


def joined(values: Iterable[object]) -> str:
    return "x".join(map(str, values))


def spell_keys(keys: Mapping[str, object]) -> str:
    """Leaves out those that are None."""
    fields = [f"{key}={value}" for key, value in keys.items() if value is not None]
    for field in fields:
        if len(field.split()) != 1:
            raise InvalidError(f"{field!r} is more than one key")
    return " ".join(fields)


def keys_of(problem: str) -> dict[str, str]:
    return {key: value for key, _, value in (word.partition("=") for word in problem.split()[1:])}


def with_keys(problem: str, keys: Mapping[str, object]) -> str:
    """The keys take the place of any of the same name. None removes one."""
    operator, *words = problem.split()
    return " ".join([operator, *(word for word in words if word.partition("=")[0] not in keys), spell_keys(keys)])
