"""Finds out from bytecode whether one side of a branch does nothing but raise."""

import dis
from functools import lru_cache
from types import CodeType, FrameType

from .frames import callers, is_the_models


def outcome_that_goes_on(frame: FrameType) -> bool | None:
    """Of the test that `frame` works for, if the other outcome can only end in `raise`."""
    for caller in callers(frame):
        outcome = _outcome_at(caller.f_code, caller.f_lasti)
        if outcome is not None or is_the_models(caller):
            return outcome
    return None


@lru_cache(maxsize=256)
def _outcome_at(code: CodeType, offset: int) -> bool | None:
    instructions = list(dis.get_instructions(code))
    numbers = {each.offset: number for number, each in enumerate(instructions)}

    def only_raises(start: int) -> bool:
        seen, pending = set(), [start]
        while pending:
            number = pending.pop()
            each = instructions[number]
            if each.opname.startswith(("RETURN", "YIELD")):
                return False
            if number in seen or each.opname in ("RAISE_VARARGS", "RERAISE"):
                continue
            seen.add(number)
            if each.opcode in dis.hasjrel or each.opcode in dis.hasjabs:
                pending.append(numbers[each.argval])
            if not each.opname.startswith("JUMP") or "_IF_" in each.opname:
                pending.append(number + 1)
        return True

    number = max(number for start, number in numbers.items() if start <= offset)
    # From Python 3.13 on, a conversion or a comparison takes the truth value for the jump.
    if instructions[number].opname == "TO_BOOL" or "bool(" in instructions[number].argrepr:
        number += 1
    while instructions[number].opname == "EXTENDED_ARG":
        number += 1
    jump = instructions[number]
    if "JUMP" not in jump.opname or not jump.opname.endswith(("IF_TRUE", "IF_FALSE")):
        return None
    if (jump_raises := only_raises(numbers[jump.argval])) == only_raises(number + 1):
        return None
    return jump.opname.endswith("IF_TRUE") != jump_raises
