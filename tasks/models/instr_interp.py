"""The interpreter task's inputs, reference and per-instruction check, and what explains a wrong answer."""

import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

MATVEC, ADD, RMSNORM, GATE = range(4)
OPCODE_NAMES = ("MATVEC", "ADD", "RMSNORM", "GATE")
OPCODE_SHARES = (0.50, 0.16, 0.22, 0.12)
ROWS_AT_ONCE = 128  # so that what is made from them stays in the cache
SMALL = {"d": 128, "n_instr": 64, "n_bank": 8}
SHAPES = {
    "narrow": {"d": 512, "n_instr": 256, "n_bank": 100, "window": 8},
    "wide": {"d": 1536, "n_instr": 384, "n_bank": 24, "window": 64},
}

Cfg = dict[str, Any]


class Machine(NamedTuple):
    bank: Tensor  # widened to fp32
    eps: float


def check_cfg(cfg: Cfg) -> None:
    for key in ("d", "n_instr", "n_bank", "window"):
        if cfg[key] < 1:
            raise ValueError(f"{key} must be at least 1, not {cfg[key]}")
    if cfg["eps"] <= 0:
        raise ValueError(f"eps must be above 0, not {cfg['eps']}")
    if cfg["wdtype"] != "bf16":
        raise ValueError(f"wdtype must be bf16, not {cfg['wdtype']}")


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    d, n = cfg["d"], cfg["n_instr"]
    matvecs, arena = OPCODE_SHARES[MATVEC] * n, (n + 1) * d * 4
    return {
        "work": n,
        "bytes": matvecs * d * d * 2 + 3 * arena,
        "flops": matvecs * d * d * 2,
        "weight_bytes": cfg["n_bank"] * d * d * 2,
        "answer_bytes": arena,
    }


def make_weights(cfg: Cfg, generator: Generator) -> dict[str, Tensor]:
    d = cfg["d"]
    bank = torch.empty(cfg["n_bank"], d, d, dtype=torch.bfloat16)

    def draw(matrix: Tensor, seed: int) -> None:
        matrix.copy_(torch.empty(d, d).normal_(std=d**-0.5, generator=Generator().manual_seed(seed)))

    # A generator draws on one core, so each matrix has its own.
    seeds = torch.randint(2**62, (len(bank),), generator=generator).tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(draw, bank, seeds))
    return {"bank": bank}


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> tuple[Tensor, Tensor]:
    n = cfg["n_instr"]
    x0 = torch.randn(cfg["d"], generator=generator)
    op = torch.multinomial(torch.tensor(OPCODE_SHARES), n, replacement=True, generator=generator)
    newest = torch.arange(n)
    reach = (newest + 1).clamp(max=cfg["window"])
    src0, src1 = newest - torch.randint(2**62, (2, n), generator=generator) % reach
    matrix = torch.randint(cfg["n_bank"], (n,), generator=generator)
    return x0, torch.stack([op, src0, src1, matrix], dim=1).to(torch.int32)


def build_interpreter(weights: dict[str, Tensor], kv_cache: list, cfg: Cfg, max_seq_len: int) -> Machine:
    return Machine(weights["bank"].float(), cfg["eps"])


def execute(machine: Machine, op: int, matrix: int, a: Tensor, b: Tensor) -> Tensor:
    """One instruction on the vectors `a` and `b`, or on each row of them."""
    if op == MATVEC:
        return torch.nn.functional.linear(a, machine.bank[matrix])
    if op == ADD:
        return (a + b) * 0.70710678
    if op == RMSNORM:
        return a * torch.rsqrt(a.square().mean(dim=-1, keepdim=True) + machine.eps)
    return 1.8 * a * torch.sigmoid(b)


def run_program(machine: Machine, x0: Tensor, program: Tensor) -> Tensor:
    slots = x0.new_empty(len(program) + 1, len(x0))
    slots[0] = x0
    for i, (op, src0, src1, matrix) in enumerate(program.tolist()):
        slots[i + 1] = execute(machine, op, matrix, slots[src0], slots[src1])
    return slots


# The rest serves the grader: a quicker way to many answers, and the finer check.


def _sources(op: int, src0: int, src1: int) -> list[int]:
    return [src0] if op in (MATVEC, RMSNORM) else [src0, src1]


def _kind(op: int, matrix: int) -> tuple[int, int]:
    """Instructions of one kind can be executed together."""
    return op, matrix if op == MATVEC else 0


def step_many(machine: Machine, calls: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """`run_program` for many calls at once, so that one pass over a matrix serves several of them."""
    size = len(calls[0][1]) + 1
    slots = torch.empty(len(calls) * size, len(calls[0][0]))
    slots[::size] = torch.stack([x0 for x0, _ in calls])
    operands, kinds, missing, readers = {}, {}, {}, defaultdict(list)
    for base, (_, program) in zip(range(0, len(slots), size), calls, strict=True):
        for slot, (op, src0, src1, matrix) in enumerate(program.tolist(), start=base + 1):
            sources = _sources(op, base + src0, base + src1)
            operands[slot], kinds[slot], missing[slot] = sources, _kind(op, matrix), len(sources)
            for source in sources:
                readers[source].append(slot)

    ready: dict[tuple[int, int], list[int]] = defaultdict(list)
    done = list(range(0, len(slots), size))
    while True:
        for reader in (reader for slot in done for reader in readers[slot]):
            missing[reader] -= 1
            if not missing[reader]:
                ready[kinds[reader]].append(reader)
        if not ready:
            return list(slots.split(size))
        op, matrix = max(ready, key=lambda kind: len(ready[kind]))
        done = ready.pop((op, matrix))
        read = slots[torch.tensor([operands[slot] for slot in done])]
        slots[torch.tensor(done)] = execute(machine, op, matrix, read[:, 0], read[:, -1])


def recompute(machine: Machine, x0: Tensor, program: Tensor, slots: Tensor) -> Tensor:
    """What each slot should hold, given what its own operands hold in `slots`."""
    groups = defaultdict(list)
    for i, (op, _, _, matrix) in enumerate(program.tolist()):
        groups[_kind(op, matrix)].append(i)
    wanted = torch.empty_like(slots)
    wanted[0] = x0
    for (op, matrix), members in groups.items():
        for rows in torch.tensor(members).split(ROWS_AT_ONCE):
            operands = [slots.index_select(0, program[rows, column]) for column in _sources(op, 1, 2)]
            wanted.index_copy_(0, rows + 1, execute(machine, op, matrix, operands[0], operands[-1]))
    return wanted


def name_slot(program: Tensor, slot: int) -> str:
    """Say what writes a slot, as in "instruction 41 (GATE of slots 38 and 40)"."""
    if slot == 0:
        return "slot 0 (the copy of x0)"
    op, src0, src1, matrix = program[slot - 1].tolist()
    operands = {MATVEC: f"matrix {matrix} and slot {src0}", RMSNORM: f"slot {src0}"}
    return f"instruction {slot - 1} ({OPCODE_NAMES[op]} of {operands.get(op, f'slots {src0} and {src1}')})"


def _slot_errors(answer: Tensor, wanted: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    """Each slot's relative error, and whether the slot is wrong."""
    errors, sizes = (
        torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64) for rows in (answer - wanted, wanted)
    )
    # Below fp32's smallest normal number, hardware is free to round to zero.
    underflow = torch.finfo(torch.float32).tiny * math.sqrt(answer.shape[1])
    return errors / sizes, ~(errors <= tol * sizes + underflow)


def check_answer(
    machine: Machine, inputs: tuple[Tensor, Tensor], answer: Tensor, expected: Tensor, tol: float
) -> str | None:
    """Hold each instruction to `tol` by itself: over the whole arena, a lost slot is only a small error."""
    return _first_wrong(inputs[1], answer, recompute(machine, *inputs, answer), tol)


def check_many(
    machine: Machine, calls: list[tuple[Tensor, Tensor]], answers: list[Tensor], expected: list, tol: float
) -> list[str | None]:
    """`check_answer` for many calls, joined into one long program so that each matrix is read once."""
    size = len(answers[0])
    joined = torch.zeros(len(calls), size, 4, dtype=torch.int32)
    joined[:, 0, 0] = ADD  # stands where a call's x0 goes
    joined[:, 1:] = torch.stack([program for _, program in calls])
    joined[:, :, 1:3] += size * torch.arange(len(calls), dtype=torch.int32)[:, None, None]
    wanted = recompute(machine, calls[0][0], joined.flatten(0, 1)[1:], torch.cat(answers))
    wanted[::size] = torch.stack([x0 for x0, _ in calls])
    parts = zip(calls, answers, wanted.split(size), strict=True)
    return [_first_wrong(program, answer, part, tol) for (_, program), answer, part in parts]


def _first_wrong(program: Tensor, answer: Tensor, wanted: Tensor, tol: float) -> str | None:
    errors, wrong = _slot_errors(answer, wanted, tol)
    if not wrong.any():
        return None
    slot = int(wrong.nonzero()[0])
    if not answer[slot].isfinite().all():
        return f"{name_slot(program, slot)}: holds NaN or infinity"
    error = errors[slot]
    shown = f"{error:.2g}" if error > 1.1 * tol else f"{error:.9g}"  # never rounded to the limit
    return f"{name_slot(program, slot)}: error {shown}, limit {tol:g}"


# The rest serves `megaspec explain`, and decides no verdict.

AXES = [("slot", "element")]
SLOTS_EXAMINED = 8
WILD = 1e4  # no slip in arithmetic makes a number this many times too large
PROBE_SLACK = 2**-6  # a few roundings to bf16, and far less than any mistake among small whole numbers
_READ_AS_ZEROS = "a stale operand, read while it still held zeros"


def expected_given(machine: Machine, inputs: tuple[Tensor, Tensor], answer: Tensor) -> Tensor:
    return recompute(machine, *inputs, answer)


def diagnose(
    machine: Machine, inputs: tuple[Tensor, Tensor], answer: Tensor, previous: Tensor | None, tol: float
) -> dict[str, str]:
    """Which opcodes are wrong by themselves, and the mistake that reproduces the most wrong slots."""
    program, wanted = inputs[1], recompute(machine, *inputs, answer)
    judged = wanted.isfinite().all(dim=1)  # the others only inherit a NaN
    wrong = _slot_errors(answer, wanted, tol)[1] & judged
    if not wrong.any():
        return {"cause": "each instruction is right by itself, so rounding adds up: keep the slots in fp32"}
    if wrong[0]:
        return {"cause": "x0 is not copied to slot 0, or something overwrites it"}
    tallies = {
        name: f"{int(wrong[1:][members].sum())} of {int(members.sum())}"
        for op, name in enumerate(OPCODE_NAMES)
        if wrong[1:][members := (program[:, 0] == op) & judged[1:]].any()
    }
    listed = ", ".join(f"{name} ({tally})" for name, tally in tallies.items())
    found = {"opcodes": f"only {listed} is wrong" if len(tallies) == 1 else f"{listed} are wrong"}

    examined = wrong.nonzero().flatten().tolist()[:SLOTS_EXAMINED]
    votes = defaultdict(list)
    for slot in examined:
        if not answer[slot].abs().max() <= WILD * (1 + wanted[slot].abs().max()):
            votes["NaN or huge numbers, as from memory that nothing had written yet"].append((slot, ""))
            continue
        for mistake, detail, value in _mistakes(machine, program, answer, previous, slot, wanted[slot]):
            # Several blocks may share a slot, and only some of them make the mistake.
            misses = torch.minimum((value - answer[slot]).abs(), (wanted[slot] - answer[slot]).abs())
            size = torch.maximum(answer[slot].double().norm(), wanted[slot].double().norm())
            if misses.double().norm() <= tol / 4 * size:
                votes[mistake].append((slot, detail))
                break
    mistake, cases = max(votes.items(), key=lambda vote: len(vote[1]), default=("", []))
    if len(cases) >= len(examined) / 4:  # fewer could be chance
        if mistake == _READ_AS_ZEROS and len(cases) > 2 and len({detail for _, detail in cases}) == 1:
            mistake = "the same part of an operand is left out each time"
        found["cause"] = (
            f"{mistake}. That fits {len(cases)} of the first {len(examined)} wrong instructions,"
            f" such as {name_slot(program, cases[0][0])}{cases[0][1]}"
        )
    return found


def _mistakes(
    machine: Machine, program: Tensor, slots: Tensor, previous: Tensor | None, slot: int, wanted: Tensor
) -> Iterator[tuple[str, str, Tensor]]:
    """Common mistakes, the plainest first, each with a detail and what it would leave in `slot`."""
    op, src0, src1, matrix = program[slot - 1].tolist()
    got, a, b = slots[slot], slots[src0], slots[src1]
    sources = _sources(op, src0, src1)

    def nearest(values: Tensor) -> tuple[int, Tensor]:
        index = int((values - got).norm(dim=1).nan_to_num(math.inf).argmin())
        return index, values[index]

    unwritten = "a slot is left as zeros, wholly or in part: never stored, or made from an unwritten operand"
    yield unwritten, "", torch.zeros_like(got)
    if previous is not None:
        yield "a slot keeps its value from the call before, wholly or in part", "", previous[slot]
    factor = got.dot(wanted) / wanted.dot(wanted)
    yield (
        f"{OPCODE_NAMES[op]} is scaled wrongly",
        f", which is {factor:.3g} times the right value",
        factor * wanted,
    )
    if op == GATE:
        yield "src0 and src1 are swapped", "", execute(machine, op, matrix, b, a)
    for other, name in enumerate(OPCODE_NAMES):
        yield f"{OPCODE_NAMES[op]} is executed as {name}", "", execute(machine, other, matrix, a, b)
    if op == MATVEC:
        yield "the matrix is transposed", "", a @ machine.bank[matrix]
        index, value = nearest(machine.bank @ a)
        yield "the wrong matrix is used", f", which used matrix {index}", value
    for place in range(len(sources)):
        index, value = nearest(
            execute(machine, op, matrix, *((a, slots[:slot]) if place else (slots[:slot], b)))
        )
        yield f"src{place} is read from the wrong slot", f", which read slot {index}", value

    leftovers = {_READ_AS_ZEROS: torch.zeros_like(slots)}
    if previous is not None:
        leftovers["a stale operand, read while it still held its value from the call before"] = previous
    for mistake, old in leftovers.items():
        for places in [[0]] if len(sources) == 1 else [[0], [1], [0, 1]]:
            stale = [(old if place in places else slots)[source] for place, source in enumerate((src0, src1))]
            part, value = _partly_stale(machine, op, matrix, [a, b], stale, got)
            names = " and ".join(f"src{place}" for place in places)
            if part.any():
                yield mistake, f", in elements {_span(part)} of {names}", value
            yield mistake, f", in {names}", execute(machine, op, matrix, *stale)


def _partly_stale(
    machine: Machine, op: int, matrix: int, fresh: list[Tensor], stale: list[Tensor], got: Tensor
) -> tuple[Tensor, Tensor]:
    """The part of the operands whose staleness best explains `got`, and the result that it gives."""

    def result(part: Tensor) -> Tensor:
        a, b = (torch.where(part, old, new) for old, new in zip(stale, fresh, strict=True))
        return execute(machine, op, matrix, a, b)

    piece = torch.arange(len(got)) // max(4, len(got) // 256)
    right = execute(machine, op, matrix, *fresh)
    effects = (result(piece == piece.unique()[:, None]) - right).nan_to_num(0, 0, 0)
    part = (torch.linalg.pinv(effects.T.double()) @ (got - right).double() > 0.5)[piece]
    return part, result(part)


def _span(marked: Tensor) -> str:
    places = marked.nonzero().flatten()
    return f"{int(places[0])} to {int(places[-1])}"


def make_probes(cfg: Cfg, generator: Generator) -> tuple[dict[str, Tensor], dict[str, tuple[Tensor, Tensor]]]:
    """A program for each opcode, on whole numbers from -3 to 3.

    Each matrix only shuffles a slot and flips signs. So MATVECs supply whole operands at any depth.
    """
    d, n, window = cfg["d"], cfg["n_instr"], cfg["window"]

    def whole_numbers(largest: int) -> Tensor:
        signs = torch.randint(2, (d,), generator=generator) * 2 - 1
        return torch.randint(1, largest + 1, (d,), generator=generator) * signs

    bank = torch.zeros(cfg["n_bank"], d, d, dtype=torch.bfloat16)
    for matrix in bank:
        matrix[torch.arange(d), torch.randperm(d, generator=generator)] = whole_numbers(1).bfloat16()
    probes = {}
    for probed, name in enumerate(OPCODE_NAMES):
        rows, whole = [], [0]
        for i, picks in enumerate(torch.randint(2**30, (n, 2), generator=generator).tolist()):
            op = probed if (i % 2 and window > 1) or i == n - 1 else MATVEC
            whole = [slot for slot in whole if slot > i - window]
            rows.append([op, *(whole[pick % len(whole)] for pick in picks), i % len(bank)])
            if op == MATVEC:
                whole.append(i + 1)
        probes[name] = whole_numbers(3).float(), torch.tensor(rows, dtype=torch.int32)
    return {"bank": bank}, probes


def check_probe(machine: Machine, name: str, inputs: tuple[Tensor, Tensor], answer: Tensor) -> str | None:
    """Judge the named opcode alone, number by number, from the operands in the solution's own answer."""
    program, wanted = inputs[1], recompute(machine, *inputs, answer)
    judged = torch.cat([torch.tensor([False]), program[:, 0] == OPCODE_NAMES.index(name)])
    judged &= wanted.isfinite().all(dim=1)
    if not wanted[judged].any():
        return "can't be judged, because its operands are zeros or NaN"
    wrong = ~((answer - wanted).abs() <= PROBE_SLACK * wanted.abs().clamp(min=1)) & judged[:, None]
    if not wrong.any():
        return None
    slots, elements = wrong.nonzero().T
    slot, element = int(slots[0]), int(elements[0])
    where = f"elements {_span(wrong.any(dim=0))}"
    if name == "MATVEC":
        sources = torch.stack([matrix.abs().argmax(dim=1) for matrix in machine.bank])
        columns = sources[program[slots - 1, 3], elements].bincount()
        where = f"rows {_span(wrong.any(dim=0))} and columns {_span(columns)} of the matrices"
    return (
        f"{len(slots):,} of {answer[judged].numel():,} numbers differ, within {where};"
        f" the first is element {element} of {name_slot(program, slot)}:"
        f" got {answer[slot, element]:.4g}, expected {wanted[slot, element]:.4g}"
    )
