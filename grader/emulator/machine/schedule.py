"""Start the blocks, and give them turns in an order that the seed decides.

Each seat has a time at which it is due, which its turns advance at a pace of its own, and the one that is furthest
behind goes next. Blocks that can't wait for each other need no turns, and run one after another. In a timed launch, a
seat is due when the clock of its earliest warp says.
"""

from grader.emulator.machine.clock import path
from grader.emulator.machine.clock.instructions import LEAD, due_of, earliest_warp
from grader.emulator.machine.clock.state import clock_of
from grader.emulator.machine.order import ANSWERS, forget, new_knowledge
from grader.emulator.machine.polls import SIGNATURES, WATCHED_LINES, nudge
from grader.emulator.machine.queue import dequeue, enqueue
from grader.emulator.machine.races import try_suspects, watch
from grader.emulator.machine.state import (
    BARRIERS,
    GARBAGE,
    MOST_BLOCKS,
    ROW,
    SHARED_START,
    SHARED_WINDOW,
    WARPGROUPS,
    Agent,
    Block,
    History,
    Machine,
    Poll,
    SearchResult,
    Seat,
    Site,
    Stop,
    Warp,
    allocate,
    allocate_rows,
    draw,
    stop,
)
from grader.emulator.machine.warps import TO_NEAREST, run_warp
from grader.emulator.native.compiler import inline, native, rare
from grader.emulator.native.memory import Array, clear, size_of, store, u32
from grader.emulator.native.values import LANES, S32, U32, call, lowest_bit, value_of

PATIENCE = 500_000  # polls with no news that make a deadlock
STALL_CYCLES = 2_000  # what the clocks gain each time that every warp waits
SLOWEST_SHIFT, STALL_ONE_IN, STALL_TURNS = 5, 50, 40


@native
def run(m: Machine) -> None:
    """The machine's entry. It returns with `m.stop` set, or after `m.pause_at` instructions, to be called again."""
    if not call("_setjmp", S32, m.exit.address):
        _run(m)
    call("llvm.set.rounding", None, value_of(TO_NEAREST, S32))


@rare
def _run(m: Machine) -> None:
    m.stop = Stop.NONE
    if not m.seats:
        _begin(m)
    while not m.stop and m.executed < m.pause_at:
        if m.finished == m.block_count:
            m.stop = Stop.DONE
        elif m.idle_polls > PATIENCE or not (m.queued or _nudge_all(m)):
            for index in range(m.seat_count):
                if m.seats[index].block:
                    try_suspects(m, m.seats[index].block)
            m.stop = Stop.DEADLOCK
        else:
            _give_turn(m, dequeue(m))


@native
def _begin(m: Machine) -> None:
    m.seats = Array(Seat, allocate(m, m.seat_count * size_of(Seat)))
    m.queue, m.signatures = Array(int, allocate(m, 8 * m.seat_count)), Array(int, allocate(m, 8 * SIGNATURES))
    m.answers = Array(SearchResult, allocate(m, ANSWERS * size_of(SearchResult)))
    if m.poll_count:
        m.watchers = Array(int, allocate(m, 8 * WATCHED_LINES * (m.seat_count // 64 + 2)))
    for index in range(m.region_count):
        if m.regions[index].may_be_written and not m.regions[index].pages:
            watch(m, m.regions[index])
    if m.clock:
        path.begin_launch(m)
    for index in range(m.seat_count):
        m.seats[index].index = index
        _fill(m, m.seats[index])


@native
def _fill(m: Machine, seat: Seat) -> None:
    """With the grid's next block."""
    seat.number = m.started + m.skipped * (2 * m.started >= m.block_count)
    seat.serial, seat.pace = m.first_serial + m.started, _draw_pace(m)
    m.started += 1
    if seat.serial >= MOST_BLOCKS:
        stop(m, Stop.TOO_LARGE, 0)
    enqueue(m, seat, path.next_start(m, seat) if m.clock else m.now + 1 + seat.pace * (draw(m) & 255))


@inline
def _draw_pace(m: Machine) -> int:
    return 1 << draw(m) % (SLOWEST_SHIFT + 1)


@native
def _give_turn(m: Machine, seat: Seat) -> None:
    m.now = seat.due
    if not seat.block:
        _start(m, seat)
    block = seat.block
    if m.clock:
        _run_by_the_clock(m, block)
    else:
        _run_by_chance(m, block)
    seat.is_queued = False
    if not block.alive:
        try_suspects(m, block)
        if m.clock:
            path.end_block(m, block)
        m.histories[block.serial].block = Block(0)
        seat.block, block.next_free, m.free_blocks = Block(0), m.free_blocks, block
        m.finished, m.news, m.idle_polls = m.finished + 1, m.news + 1, 0
        if m.started < m.block_count:
            _fill(m, seat)
    elif block.ready and m.clock:
        enqueue(m, seat, due_of(earliest_warp(m, block)))
    elif block.ready:
        delay = draw(m) & 255
        if draw(m) % STALL_ONE_IN == 0:  # now and then a block pauses, and changes pace
            delay, seat.pace = 256 * STALL_TURNS, _draw_pace(m)
        enqueue(m, seat, m.now + seat.pace * delay * m.takes_turns)


@inline
def _run_by_chance(m: Machine, block: Block) -> None:
    m.fuel = 1 + draw(m) % m.turn_length
    while block.ready and m.fuel > 0:
        after = (block.last_warp + 1 if m.wake_delay else draw(m)) % m.warp_count
        later = block.ready >> after << after
        block.last_warp = lowest_bit(later if later else block.ready)
        run_warp(m, block.warps[block.last_warp], False)


@inline
def _run_by_the_clock(m: Machine, block: Block) -> None:
    """Until another block is well behind, or the machine must stop."""
    clock, m.fuel = clock_of(m), m.turn_length
    while block.ready and m.fuel > 0:
        warp, others = earliest_warp(m, block), m.seats[m.queue[0]].due if m.queued else 1 << 48
        if due_of(warp) > others + LEAD:
            return
        clock.horizon, clock.now = min(clock.horizon, others), warp.cycles
        run_warp(m, warp, True)


@native
def _nudge_all(m: Machine) -> bool:
    """Let bounded spins and timers run out. Returns whether any warp was asleep."""
    m.stalled_cycles += STALL_CYCLES + m.idle_polls * m.seat_count  # a minute's, before our patience ends
    m.idle_polls += 1
    for index in range(m.seat_count):
        if m.seats[index].block:
            m.seats[index].block.stirred = m.time
            nudge(m, m.seats[index].block)
    return m.queued > 0


@native
def _spoil(address: int, size: int) -> None:
    for at in range(address, address + size, ROW):
        store(at, value_of(GARBAGE, U32 * LANES))


@native
def _new_garbage(m: Machine, size: int) -> int:
    address = allocate_rows(m, size + 2 * ROW)
    _spoil(address, size)
    return address


@native
def _new_block(m: Machine) -> Block:
    block = Block(allocate(m, size_of(Block)))
    block.warps = Array(Warp, allocate(m, m.warp_count * size_of(Warp)))
    block.ended, block.pool = new_knowledge(m), new_knowledge(m)
    shared = block.shared
    shared.low, shared.high = SHARED_WINDOW + SHARED_START, SHARED_WINDOW + SHARED_START + m.shared_bytes
    shared.to_host = _new_garbage(m, m.shared_bytes) - shared.low
    watch(m, shared)
    if m.has_mbarriers:
        block.mbarriers = Array(u32, allocate(m, (SHARED_START + m.shared_bytes) // 2))
    for number in range(BARRIERS):
        block.barriers[number].knowledge = new_knowledge(m)
    for number in range(m.warp_count):
        warp = block.warps[number]
        warp.block, warp.number, warp.knowledge = block, number, new_knowledge(m)
        warp.registers, warp.local = _new_garbage(m, m.register_bytes), _new_garbage(m, LANES * m.local_bytes)
        warp.polls = Array(Poll, allocate(m, m.poll_count * size_of(Poll)))
    return block


@native
def _start(m: Machine, seat: Seat) -> None:
    block = m.free_blocks if m.free_blocks else _new_block(m)
    m.free_blocks, seat.block, block.seat, block.serial = block.next_free, block, seat, seat.serial
    block.alive = block.ready = (1 << m.warp_count) - 1
    block.suspect_count = block.watched = block.wrote = block.proxy_fenced = 0
    block.has_pool, block.stirred, block.nudged = False, m.time, m.time
    _spoil(block.shared.low + block.shared.to_host, m.shared_bytes)
    history, block.writers = m.histories[block.serial], Array(u32, allocate(m, 4 * m.writer_count))
    clear(history.address, size_of(History))
    history.block, history.writers = block, block.writers
    clear(block.polled.address, 128)
    forget(m, block.ended)
    forget(m, block.pool)
    for number in range(BARRIERS + WARPGROUPS):
        barrier = block.barriers[number]
        barrier.arrived = barrier.waiting = barrier.votes = 0
    threads = m.threads[0] * m.threads[1] * m.threads[2]
    for number in range(m.warp_count):
        warp = block.warps[number]
        warp.alive = (1 << min(LANES, threads - LANES * number)) - 1
        warp.converging = warp.resting = warp.released = warp.arrived = 0
        warp.has_polled, warp.stalled_cycles, warp.poll_site = False, m.stalled_cycles, Site(0)
        forget(m, warp.knowledge)
        clear(warp.lane_pcs.address, ROW)
        clear(warp.commits.address, 8 * len(Agent))
    if m.clock:
        path.begin_block(m, block)
