"""Digests of a traced program, whatever its variables are called and wherever its code lies.

This uses `jax.extend`, which any JAX may change. So it is imported only inside a probe, whose
failure is never an error.
"""

import enum
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

_PLAIN = (bool, int, float, complex, str, bytes, type(None), enum.Enum, np.dtype, np.generic)
_WRITES = ("WriteEffect", "AccumEffect")


def _hashed(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Digester:
    """Only what reaches a result counts, so a job's number that is only printed does not.

    Unless it is `exact`, it leaves out what another processor may round in another way: the
    content of arrays of real numbers, and the last digits of single ones.
    """

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._seen: dict[int, str] = {}  # JAX shares a function's program between its calls

    def digest(self, program: ClosedJaxpr | Jaxpr) -> str:
        if id(program) not in self._seen:
            self._seen[id(program)] = self._digest(program)
        return self._seen[id(program)]

    def _digest(self, program: ClosedJaxpr | Jaxpr) -> str:
        if isinstance(program, ClosedJaxpr):
            jaxpr = program.jaxpr
        else:
            jaxpr = program
        names = {
            variable: _hashed(place, variable.aval.str_short())
            for place, variable in enumerate([*jaxpr.invars, *jaxpr.constvars])
        }
        if isinstance(program, ClosedJaxpr):
            names |= dict(zip(jaxpr.constvars, map(self._array, program.consts), strict=True))

        def name_of(variable: Any) -> str:
            if isinstance(variable, Literal):
                return self._array(variable.val)
            return names[variable]

        writes = []
        for equation in jaxpr.eqns:
            kind = equation.primitive.name
            options = [(k, self._option(x)) for k, x in equation.params.items() if k != "name"]
            name = _hashed(kind, sorted(options), [name_of(x) for x in equation.invars])
            for place, result in enumerate(equation.outvars):
                names[result] = _hashed(name, place)
            # A write to a mutable array reaches the results without being an input of theirs.
            if any(type(effect).__name__ in _WRITES for effect in equation.effects):
                writes.append(name)
        return _hashed([name_of(result) for result in jaxpr.outvars], writes)

    def _array(self, value: Any) -> str:
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        if self._exact or array.dtype.kind in "biu":
            content = hashlib.sha256(array.tobytes()).hexdigest()
        elif array.size == 1:
            content = f"{array.item():.4g}"
        else:
            content = ""
        return _hashed(array.dtype.name, array.shape, content)

    def _option(self, value: Any) -> str:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.digest(value)
        if isinstance(value, tuple | list):
            return _hashed(*map(self._option, value))
        if isinstance(value, np.ndarray):
            return self._array(value)
        # The text of any other object may hold an address or a path.
        if isinstance(value, _PLAIN):
            return repr(value)
        return type(value).__name__


def _equations(jaxpr: Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def calls_out(program: ClosedJaxpr) -> bool:
    """Whether it takes values from Python or native code, of which its digest says nothing."""
    kinds = ("pure_callback", "io_callback", "buffer_callback", "ffi_call")
    return any(x.primitive.name in kinds and x.outvars for x in _equations(program.jaxpr))
