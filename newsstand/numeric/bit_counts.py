"""LLVM's bit-counting instructions, which Numba keeps private. For use in compiled functions."""

from typing import Any

from numba import extending, types


def _define_trailing_zero_count(_typing_context: Any, integer_type: Any) -> tuple[Any, Any]:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        # False: the result is defined for an argument of zero too.
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

    return integer_type(integer_type), generate_code


def _define_set_bit_count(_typing_context: Any, integer_type: Any) -> tuple[Any, Any]:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return integer_type(integer_type), generate_code


count_trailing_zeros = extending.intrinsic(_define_trailing_zero_count)
count_set_bits = extending.intrinsic(_define_set_bit_count)
