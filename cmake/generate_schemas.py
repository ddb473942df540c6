"""Writes the type rules of ONNX's default domain as rows of C++, for src/ops/schema.cpp."""

import sys
from collections.abc import Sequence
from pathlib import Path

from onnx import TensorProto, defs

TYPE_BITS = {f"tensor({name.lower()})": 1 << code for name, code in TensorProto.DataType.items() if code < 31}


CONTAINER_BIT = 1 << 31  # DType::kContainer


def mask(types: Sequence[str]) -> int:
    return sum({CONTAINER_BIT if name.startswith(("seq", "optional")) else TYPE_BITS.get(name, 0) for name in types})


def parameter(formal: defs.OpSchema.FormalParameter, variables: list[str]) -> str:
    """One character: the index of the type variable, as a capital if each repeat may have another type."""
    mixed = formal.option == defs.OpSchema.FormalParameterOption.Variadic and not formal.is_homogeneous
    return chr(ord("A" if mixed else "a") + variables.index(formal.type_str))


def row(schema: defs.OpSchema) -> str:
    formals = [*schema.inputs, *schema.outputs]
    variables = list(dict.fromkeys(formal.type_str for formal in formals))
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    masks = [mask(constraints.get(each, [each])) for each in variables]
    inputs, outputs = (
        "".join(parameter(formal, variables) for formal in side) for side in (schema.inputs, schema.outputs)
    )
    allowed = ", ".join(f"{bits:#x}" for bits in masks)
    limits = f"{schema.min_input}, {schema.max_input}, {schema.max_output}"
    return f'{{"{schema.name}", {schema.since_version}, "{inputs}", "{outputs}", {limits}, {{{allowed}}}}},'


def main() -> None:
    schemas = [schema for schema in defs.get_all_schemas_with_history() if not schema.domain]
    schemas.sort(key=lambda schema: (schema.name, schema.since_version))
    Path(sys.argv[1]).write_text("".join(row(schema) + "\n" for schema in schemas))


if __name__ == "__main__":
    main()
