"""Applies a user's declarations of input and output types to a circuit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tymbal.circuit.form import Circuit
from tymbal.circuit.formats import FixedPointFormat
from tymbal.circuit.inputs import Quantisation
from tymbal.core.errors import InputError, require

_AUTOMATIC_TYPE = "auto"


def _fit_input_format(offset: float, step: float, input_bits: int) -> FixedPointFormat:
    """Return the narrowest format for `2**input_bits` values of `step` from `offset`. Integers are not scaled."""
    fraction_bits = max(-round(math.log2(step)), 0)
    min_code, max_code = (round(math.ldexp(offset + step * count, fraction_bits)) for count in (0, 2**input_bits - 1))
    return FixedPointFormat.fit(min_code, max_code, fraction_bits)


def declare_input_formats(circuit: Circuit, declarations: Sequence[str]) -> Circuit:
    """Return `circuit` with its quantisation inside the firmware, and with the input types in `declarations`.

    A declaration is `COLUMN=TYPE` for one column name or input index, or `TYPE` for all other inputs. An input that
    is undeclared or `auto` keeps its current type. If it has none, it gets the narrowest type that changes no score.
    """
    quantisation = circuit.quantisation or Quantisation(np.zeros(circuit.input_count), np.ones(circuit.input_count))
    indices = circuit.map_input_names()
    type_name_by_input: dict[int | None, str] = {}
    for declaration in declarations:
        name, separator, type_name = map(str.strip, declaration.rpartition("="))
        require(
            not separator or name in indices,
            f"--input-format names {name!r}, which is not an input. Give a column name, or an index from 0 to "
            f"{circuit.input_count - 1}.",
        )
        key = indices[name] if separator else None
        require(
            key not in type_name_by_input,
            f"--input-format gives two types for {name or 'all inputs'}. Declare it once.",
        )
        type_name_by_input[key] = type_name
    formats = []
    for index, (offset, step) in enumerate(zip(quantisation.offset, quantisation.step, strict=True)):
        type_name = type_name_by_input.get(index, type_name_by_input.get(None, _AUTOMATIC_TYPE))
        if type_name == _AUTOMATIC_TYPE:
            fitted_format = _fit_input_format(offset, step, circuit.input_bits)
            type_name = str(circuit.input_formats[index] if circuit.input_formats else fitted_format)
        try:
            formats.append(FixedPointFormat.parse(type_name))
        except InputError as error:
            raise InputError(f"--input-format, input {index}: {error}") from error
    return replace(circuit, quantisation=quantisation, input_formats=tuple(formats))


def declare_output_format(circuit: Circuit, type_name: str) -> Circuit:
    """Return `circuit` with the output type `type_name`. Raise `InputError` if it cannot represent every score."""
    output_format = FixedPointFormat.parse(type_name)
    table = circuit.layers[-1].output_table
    codes = np.ldexp(table.astype(np.float64), output_format.fraction_bits - circuit.fraction_bits)
    low, high = int(table.min()), int(table.max())
    require(
        (codes == np.floor(codes).clip(output_format.min_code, output_format.max_code)).all(),
        f"--output-format {output_format} cannot hold every score: the scores range "
        f"from {low * 2.0**-circuit.fraction_bits:g} to "
        f"{high * 2.0**-circuit.fraction_bits:g}, with {circuit.fraction_bits} fraction bits. "
        f"Use {FixedPointFormat.fit(low, high, circuit.fraction_bits)} or a wider type.",
    )
    *hidden_layers, result = circuit.layers
    common_fields: dict[str, Any] = {"fraction_bits": output_format.fraction_bits, "output_format": None}
    result = replace(result, output_table=codes.astype(np.int32), **common_fields)
    for layer in reversed(hidden_layers):
        result = replace(layer, next_layer=result, **common_fields)
    return replace(result, output_format=output_format)
