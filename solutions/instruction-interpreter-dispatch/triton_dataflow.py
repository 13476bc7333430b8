"""The fastest interpreter: one launch, with no queue and no flag between one MATVEC and the next.

Blocks form teams, and the teams take the matrix loads in turn, a tile for each block (see dataflow_plan). A block
loads its tile first and then polls the operand itself, so a hop is one trip through L2 (see dataflow_slots). A few
more blocks take the cheap ops in turn.

Every block does its jobs in program order, and a job waits only for earlier slots that are not riders. So the
earliest unfinished job can always run, given that all blocks are resident: the launch is cooperative.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from dataflow_plan import HORIZON, KEPT, SLOT_BITS, deal, describe, find_seat, follow, settled, unpack
from dataflow_slots import publish, wait_for_slots
from launcher import register_limit, sm_count
from opcodes import load_tile, matvec, read_slot, tile_start
from timeline_rows import note, now
from torch import Tensor
from triton_host import Cfg, Interpreter, Setup, TileTuning, Turn

DEVICES = ("cuda", "emulator")
PREFERENCE = 3

MOST_TEAMS = 32  # more would only poll


@dataclass(frozen=True)
class Tuning(TileTuning):
    blocks_per_sm: int = 4
    keep: int = 112  # a matrix that comes again within this many instructions is left in L2; others go first
    ride: bool = True


@triton.jit
def hidden_zero(slot: tl.tensor) -> tl.tensor:
    """Zero, though the compiler can't tell. It keeps work from being moved ahead of what it is mixed into."""
    return slot >> 30


@triton.jit
def load_paced(
    start: tl.tensor,
    kept: tl.tensor,
    zero: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Load a tile's second half once its first has come. Asking for all at once delays others' results and polls."""
    middle = start + ROWS // 4 * ((D + 3) // 4 * 4)
    top = _load_with_hint(start, kept, D, WIDTH, ROWS // 2)
    while (
        tl.load(middle - 1, volatile=True) & zero
    ) != 0:  # never true, but known only once that word is here
        pass
    bottom = _load_with_hint(middle, kept, D, WIDTH, ROWS // 2)
    return tl.reshape(tl.permute(tl.join(top, bottom), (2, 0, 1)), (ROWS // 2, WIDTH))


@triton.jit
def _load_with_hint(
    start: tl.tensor, kept: tl.tensor, D: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    return load_tile(start, D, WIDTH, ROWS, "") if kept else load_tile(start, D, WIDTH, ROWS, "evict_first")


@triton.jit(do_not_specialize=["side"])
def interpret_dataflow(
    x0: tl.tensor,
    program: tl.tensor,
    bank: tl.tensor,
    work: tl.tensor,
    side: tl.tensor,
    rows: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    WINDOW: tl.constexpr,
    KEEP: tl.constexpr,
    RIDE: tl.constexpr,
    TEAMS: tl.constexpr,
    TEAM_SIZE: tl.constexpr,
    CHEAP_BLOCKS: tl.constexpr,
    PLACES_AT: tl.constexpr,
    ENTRIES_AT: tl.constexpr,
    RECIPES_AT: tl.constexpr,
    ARENA: tl.constexpr,
    JOB_WORDS: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:
    TILES: tl.constexpr = (D + ROWS - 1) // ROWS
    block = tl.program_id(0)
    began = now(ROOM)
    arena, spare_arena = work + side * ARENA, work + (1 - side) * ARENA
    slots, spare = arena.to(tl.pointer_type(tl.float32)), spare_arena.to(tl.pointer_type(tl.float32))
    recipes = (arena + RECIPES_AT).to(tl.pointer_type(tl.int64))
    jobs = work + 2 * ARENA + block * JOB_WORDS

    tl.store(arena + PLACES_AT + block, tl.extra.cuda.smid())
    tl.store(spare_arena + PLACES_AT + block, -1)
    if block == tl.num_programs(0) - 1:
        publish(slots, spare, 0, 0, read_slot(x0, 0, D, WIDTH), D)
    for i in range(block, N, tl.num_programs(0)):
        entry, recipe = describe(program, i, N, WINDOW, KEEP, RIDE)
        tl.store(recipes + i + 1, recipe)
        tl.store(arena + ENTRIES_AT + i, entry)
        tl.store((spare_arena + RECIPES_AT).to(tl.pointer_type(tl.int64)) + i + 1, -1)
        tl.store(spare_arena + ENTRIES_AT + i, -1)
    described = now(ROOM)

    seat = find_seat(arena + PLACES_AT, TEAMS * TEAM_SIZE + CHEAP_BLOCKS, 8 * LANES)
    done = 1
    if seat >= TEAMS * TEAM_SIZE:
        deal(arena + ENTRIES_AT, jobs, True, seat - TEAMS * TEAM_SIZE, CHEAP_BLOCKS, N, 4 * LANES)
        note(rows, 0, -1, began, described, ROOM)
        slot = tl.load(jobs)
        while slot > 0:
            start = now(ROOM)
            jobs += 2
            recipe, next_slot = tl.load(recipes + slot, volatile=True), tl.load(jobs)
            base, link, link2 = unpack(settled(recipes, slot, recipe))
            x, y, z = wait_for_slots(slots, base, link, link2, D, WIDTH)
            ready = now(ROOM)
            publish(slots, spare, slot, 0, follow(link2, follow(link, x, y, D, EPS), z, D, EPS), D)
            note(rows, done, slot - 1, start, ready, ROOM)
            slot, done = next_slot, done + 1
    else:
        deal(arena + ENTRIES_AT, jobs, False, seat % TEAMS, TEAMS, N, 4 * LANES)
        note(rows, 0, -1, began, described, ROOM)
        load, entry = tl.load(jobs), tl.load(jobs + 1)
        while load > 0:
            jobs += 2
            next_load, next_entry = tl.load(jobs), tl.load(jobs + 1)
            # A block has more than one tile only when a matrix has more tiles than there are blocks.
            for turn in range((TILES + TEAM_SIZE - 1) // TEAM_SIZE):
                start = now(ROOM)
                tile = tl.minimum(turn * TEAM_SIZE + seat // TEAMS, TILES - 1)
                slot, recipe = load, tl.load(recipes + load, volatile=True)
                weights = tile_start(bank, entry >> 2, tile, D, ROWS)
                words = load_paced(weights, (entry & 3) == KEPT, hidden_zero(slot), D, WIDTH, ROWS)
                while slot > 0:  # the load's own MATVEC, then its riders
                    base, link, rider = unpack(settled(recipes, slot, recipe))
                    recipe = tl.load(recipes + rider, volatile=True)
                    x, y, _ = wait_for_slots(slots, base, link, 0, D, WIDTH)
                    ready = now(ROOM)
                    result = matvec(words, follow(link, x, y, D, EPS), hidden_zero(slot), LANES)
                    publish(slots, spare, slot, tile * ROWS, result, D)
                    note(rows, done, slot - 1, start, ready, ROOM)
                    slot, done, start = rider, done + 1, now(ROOM)
            load, entry = next_load, next_entry


def set_up(bank: Tensor, cfg: Cfg, tuning: Tuning, tile_rows: int) -> Setup:
    n, d = cfg["n_instr"], cfg["d"]
    if n >> SLOT_BITS.value:
        raise ValueError(f"a recipe has room for {(1 << SLOT_BITS.value) - 1} instructions, not {n}")
    tiles, resident = triton.cdiv(d, tile_rows), sm_count(bank) * tuning.blocks_per_sm
    for_teams = resident - triton.cdiv(resident, 64)
    team_size = triton.cdiv(tiles, triton.cdiv(tiles, for_teams))
    teams = min(MOST_TEAMS, for_teams // team_size)
    cheap_blocks = min(MOST_TEAMS, resident - teams * team_size)
    blocks = teams * team_size + cheap_blocks

    # In 32-bit words: two arenas of slots, SM numbers, entries and recipes, then each block's list of jobs.
    places_at = _whole_lines((n + 1) * d)
    entries_at = places_at + _whole_lines(blocks)
    recipes_at = entries_at + _whole_lines(n)
    arena = recipes_at + _whole_lines(2 * (n + 1))
    job_words = _whole_lines(2 * (triton.cdiv(n, min(teams, cheap_blocks)) + 1))
    work = torch.full((2 * arena + blocks * job_words,), -1, dtype=torch.int32, device=bank.device)
    turns = [
        Turn((work, side), work[side * arena :][: (n + 1) * d].view(torch.float32).view(n + 1, d))
        for side in range(2)
    ]

    window = min(cfg["window"], n)
    options = {
        "WINDOW": triton.next_power_of_2(window),
        "KEEP": tuning.keep,
        "RIDE": tuning.ride and window <= HORIZON.value,
        "TEAMS": teams,
        "TEAM_SIZE": team_size,
        "CHEAP_BLOCKS": cheap_blocks,
        "PLACES_AT": places_at,
        "ENTRIES_AT": entries_at,
        "RECIPES_AT": recipes_at,
        "ARENA": arena,
        "JOB_WORDS": job_words,
        "maxnreg": register_limit(tuning.blocks_per_sm, tuning.warps),
    }
    return Setup(interpret_dataflow, blocks, options, turns, most_jobs=n + 1)


def _whole_lines(words: int) -> int:
    return triton.cdiv(words, 32) * 32


def build_interpreter(weights: dict[str, Tensor], kv_cache: list, cfg: Cfg, max_seq_len: int) -> Interpreter:
    return Interpreter(set_up, weights["bank"], cfg, Tuning())


run_program = Interpreter.run
timeline = Interpreter.timeline
