"""All that the machine remembers during a launch, and the numbers that it shares with the decoder."""

from enum import IntEnum, IntFlag, auto
from typing import Annotated

from grader.emulator.native.compiler import inline, native, rare
from grader.emulator.native.memory import Array, Inline, Struct, clear, s32, u8, u32
from grader.emulator.native.values import LANES, call, where

ROW = (
    4 * LANES
)  # the bytes of a warp's register. One of 64 bits takes two rows, and a predicate is a row's first word
ALL_LANES = (1 << LANES) - 1
SHARED_WINDOW, LOCAL_WINDOW = 1 << 56, 2 << 56  # where generic addresses find those spaces
SHARED_START = 1024  # CUDA keeps what lies below
STAGE_BYTES = 256 << 10  # more than any block's shared memory
GARBAGE = 0x7FFF7FFF  # a NaN in every float format, and a huge integer
MOST_BLOCKS = 1 << 24
BARRIERS, WARPGROUPS, GROUPS_KEPT, SUSPECTS = 16, 8, 64, 64


class Op(IntEnum):
    """The instructions that need more than their own lanes. Those of `lanes.py` are numbered after these."""

    BRANCH = 0
    CONVERGE = auto()
    EXIT = auto()
    TRAP = auto()
    CALL_HOST = auto()
    SPECIAL = auto()
    ROUNDING = auto()
    BALLOT = auto()
    SHUFFLE = auto()
    MATCH = auto()
    REDUCE = auto()
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    FENCE = auto()
    PROXY_FENCE = auto()
    GRID_WAIT = auto()
    BARRIER = auto()
    MBARRIER = auto()
    COPY = auto()
    BULK_COPY = auto()
    TENSOR_COPY = auto()
    COMMIT = auto()
    WAIT = auto()
    MMA = auto()
    WGMMA = auto()
    PREFETCH = auto()
    SLEEP = auto()


class Trait(IntFlag):
    """What the decoder knows of an instruction."""

    STRONG = auto()  # volatile, relaxed or more: it is made every time that the code says
    ACQUIRES = auto()
    RELEASES = auto()
    WIDE = auto()  # its scope reaches other blocks
    UNCACHED = auto()  # it goes past L1
    PASSING = auto()  # it asks not to be kept there
    READ_ONLY = auto()  # ld.global.nc
    TRUSTS = auto()  # it uses what it loads as it comes, where a poll would look first
    STEERS = auto()  # what it reads goes into a branch
    GUIDES = auto()  # into a branch or an address
    POLLS = auto()  # into a branch of a loop that it is in
    PROXY = auto()  # it is a bulk copy, which doesn't see ordinary stores without a fence
    MATRIX = auto()  # eight lanes give the rows of each register
    OUTWARD = auto()  # a copy from shared to global memory
    ALIGNED = auto()  # a barrier that a warp must reach all at one place


class Agent(IntEnum):
    """Who makes an access. Each has a row of a clock, with a column for each warp, warpgroup or mbarrier."""

    WARP = 0
    COPY = auto()
    WGMMA = auto()
    BULK_SOURCE = auto()  # a bulk store, reading shared memory
    BULK_STORE = auto()
    BULK_LOAD = auto()


class Format(IntEnum):
    """Of the numbers in an atomic or a matrix."""

    UNSIGNED = 0
    SIGNED = auto()
    F16 = auto()
    BF16 = auto()
    F32 = auto()
    F32_FLUSHED = auto()
    F64 = auto()
    TF32 = auto()
    E4M3 = auto()
    E5M2 = auto()
    S8 = auto()
    U8 = auto()
    S4 = auto()
    U4 = auto()


class Combine(IntEnum):
    """What an atomic or a reduction does."""

    ADD = 0
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    INC = auto()
    DEC = auto()
    EXCH = auto()
    CAS = auto()


class Stop(IntEnum):
    """Why the machine has handed back to Python."""

    NONE = 0
    DONE = auto()
    CALL_HOST = auto()
    DEADLOCK = auto()
    TRAP = auto()
    BOUNDS = auto()
    ALIGNMENT = auto()
    INVALID = auto()  # an operand that a GPU would refuse
    UNINITIALISED = auto()  # an mbarrier
    DIVERGENT_BARRIER = auto()
    TOO_LARGE = auto()
    RACE = auto()


class Conflict(IntEnum):
    """What a race is between: the access that finds it, and then the one that had left its mark."""

    LOAD_WRITE = 0
    WRITE_LOAD = auto()
    WRITE_WRITE = auto()
    READ_ONLY = auto()
    PROXY = auto()
    GRID_WAIT = auto()


class Instruction(Struct):
    """An operand is a register's offset in the warp's file or, if negative, a constant's before `Machine.constants`."""

    op: u8
    is_guarded: u8
    is_negated: u8
    guard: s32
    d: s32
    a: s32
    b: s32
    c: s32
    site: s32


class Site(Struct):
    """The rest of an instruction that has an `Op`."""

    number: int
    operands: Array[s32]  # its results, and then its inputs
    traits: int
    window: int  # added to an address of 32 bits; 0 where addresses have 64
    offset: int
    size: int  # in bytes, for each lane
    mode: int
    kind: int
    other_kind: int
    policy: int  # the operand that holds its cache policy, or 0
    reads_too: bool  # it is an atomic, or a reduction
    poll: int  # its place among a warp's polls
    writer: int  # its place among the kernel's stores and atomics
    uses: Array[
        s32
    ]  # of a load: the only writers that its value reaches, ended by -1. Null if it always matters
    region: "Region"  # where its last access went
    stays_home: (
        bool  # its addresses are all made from a pointer into that region, so any other is out of bounds
    )


class Mark(Struct):
    """An access, as a byte of memory remembers it. A time of 0 means none."""

    time: u32
    who: u32  # the block's serial number, then a byte for the clock's row and column
    site: s32
    carry: u32  # of a write: what an acquire of it learns


class Page(Struct):
    shift: int  # a cell is 2 ** shift bytes
    writes: Array[Mark]
    reads: Array[Mark]  # two for each cell


class Region(Struct):
    """A tensor's storage, a block's shared memory or a warp's local memory."""

    low: int
    high: int
    to_host: int  # add this to an address for the real one
    to_model: int  # and this for one that is the same in every run
    is_constant: bool
    may_be_written: bool  # as far as the decoder can tell. If not, loads are remembered only once it has been
    pages: Array[Page]  # null while no accesses are remembered
    written_low: int
    written_high: int


class Knowledge(Struct):
    """What is sure to have happened before a warp's next step. Barriers pass it on."""

    acquired: int  # a `Link`, from which all the releases that it has acquired can be reached
    seen: int  # the same for those whose signal it has read, even without acquiring
    fenced: int  # the time of the last fence
    heard: int  # the time of the latest write that it has read as a signal
    has_waited: int  # for the launch before
    clock: Annotated[Array[u32], Inline(0)]  # for each agent of its own block, up to which time


class Link(Struct):
    """A release, or a join of two links. It is known by its place in the arena, so later ones have larger numbers."""

    time: u32
    first: u32
    second: u32
    chain: u32  # the links that atomics leave at one address form a chain, in which each reaches all the earlier ones
    is_extended: u32
    visited: u32
    # Only in a release:
    serial: u32
    site: s32
    earlier: u32  # its block's release before
    chained: u32  # the first link of a chain that reaches it
    clock: Annotated[Array[u32], Inline(0)]  # for each warp: its stores, then its bulk stores


class History(Struct):
    """What is kept of a block after it has ended."""

    block: "Block"  # null once it has
    writers: Array[u32]  # for each, the warps that have run it
    signalled: u32  # the time of its last write to global memory
    released: u32  # its last release
    proxy_fenced: u32


class Poll(Struct):
    time: int
    target: int


class Barrier(Struct):
    arrived: int  # warps
    waiting: int  # a mask of them
    expected: int  # 0 for all that are alive
    votes: int
    latest: int  # by the clock: the last arrival, its warp, and the key of the barrier
    last: "Warp"
    key: int
    knowledge: Knowledge


class Mbarrier(Struct):
    expected: int  # 0 unless it has been initialised
    pending: int
    bytes_due: int
    phase: int
    arriving: int  # stamps of the clock: the last arrival of this phase, and that of the one before
    opened: int
    serial: int
    knowledge: Knowledge


class Suspect(Struct):
    """A race that counts only if the load's value is used."""

    conflict: int
    missing_link: int
    missing_site: int
    own: Annotated[Mark, Inline()]
    other: Annotated[Mark, Inline()]


class Warp(Struct):
    block: "Block"
    number: int
    registers: int
    local: int
    knowledge: Knowledge
    pc: int
    active: int
    meets_at: int  # where the next lanes wait
    alive: int
    converging: int  # lanes that wait for others
    resting: int  # lanes that have given way to others
    site: Site  # the barrier at which it waits
    poll_site: Site  # its last
    has_polled: bool  # since its last barrier
    cycles: int
    hand: int  # the address of its part of the clock
    stalled_cycles: int  # the machine's, when it last went to sleep
    had_news: int  # when
    released: int  # its last release
    arrived: int  # when it last reached a barrier
    polls: Array[Poll]
    commits: Annotated[Array[int], Inline(len(Agent))]
    commit_times: Annotated[Array[u32], Inline(len(Agent) * GROUPS_KEPT)]
    lane_pcs: Annotated[Array[u32], Inline(LANES)]


class Block(Struct):
    """Its memory serves one block after another."""

    next_free: "Block"
    seat: "Seat"
    serial: int
    warps: Array[Warp]
    alive: int  # a mask of warps, as are the next two
    ready: int
    asleep: int
    last_warp: int
    stirred: int  # when memory that it polls was last written
    nudged: int  # that, or when its polls last had another reason to look again
    watched: int  # the words of its shared memory that it polls
    wrote: int  # when it last wrote to global memory
    proxy_fenced: int  # when, for shared memory
    relaxed_site: int  # where it last read a release's signal without acquiring
    writers: Array[u32]  # as in its history
    ended: Knowledge  # of its warps that have ended
    pool: Knowledge  # of those that have released or fenced
    has_pool: bool
    mbarriers: Array[u32]  # by address
    suspect_count: int
    shared: Annotated[Region, Inline()]
    barriers: Annotated[Array[Barrier], Inline(BARRIERS + WARPGROUPS)]
    polled: Annotated[Array[int], Inline(16)]  # a bit for each line that it has polled, by a hash
    suspects: Annotated[Array[Suspect], Inline(SUSPECTS)]


class Seat(Struct):
    """Room on the card for one block."""

    index: int
    number: int  # of the block that has it, in the grid
    serial: int
    block: Block  # null until that block's first turn
    due: int  # the seat with the least goes next
    pace: int
    is_queued: bool


class SearchResult(Struct):
    """A search through the links that has succeeded."""

    root: u32
    time: u32
    who: u32


class Machine(Struct):
    # The kernel
    code: Array[Instruction]
    sites: Array[Site]
    writer_count: int
    poll_count: int
    constants: int
    register_bytes: int
    local_bytes: int
    clock_rows: int
    row_of: Annotated[Array[int], Inline(len(Agent))]  # only the agents that the kernel has get a row
    has_mbarriers: bool
    # The launch
    grid: Annotated[Array[int], Inline(3)]
    threads: Annotated[Array[int], Inline(3)]
    stores_copies: bool  # Triton has each warp store its copy of a number, and their last bits may differ
    block_count: int
    skipped: int  # this many blocks in the middle of the grid are left out
    warp_count: int
    shared_bytes: int
    sms: int
    regions: Array[Region]  # by address
    region_count: int
    first_serial: int
    unfinished_serial: int  # blocks from this one on may still be running, though they are the last launch's
    # The schedule
    clock: int  # its address; 0 unless the launch is timed
    seats: Array[Seat]
    seat_count: int
    queue: Array[int]
    queued: int
    free_blocks: Block
    started: int
    finished: int
    takes_turns: bool
    turn_length: int
    wake_delay: int
    now: int
    fuel: int
    random: int
    executed: int  # instructions, with the slow ones counted several times
    pause_at: int
    # Polls
    watchers: Array[int]
    signatures: Array[int]
    news: int
    idle_polls: int
    stalled_cycles: int  # the clocks run on while every warp waits
    # Order
    time: int
    histories: Array[History]
    answers: Array[SearchResult]
    searches: int
    extended: int  # the last link that was added to a chain
    stack: Array[u32]
    # Memory
    arena: int
    arena_used: int
    arena_size: int
    stage: int  # data on its way between registers and memory
    bytes_loaded: int
    to_model: int  # of the region that is being accessed
    local: Annotated[Region, Inline()]
    addresses: Annotated[Array[int], Inline(LANES)]
    # What it is doing, and why it has stopped
    warp: Warp
    site: Site
    stop: int
    at_fault: int  # an address, or the lanes that call the host
    conflict: int
    missing_link: int
    missing_site: int
    own: Annotated[Mark, Inline()]
    other: Annotated[Mark, Inline()]
    exit: Annotated[Array[int], Inline(64)]  # for longjmp


@rare
def stop(m: Machine, why: int, address: int) -> None:
    """It doesn't return."""
    m.stop, m.at_fault = why, address
    call("_longjmp", None, m.exit.address, 1)


@native
def allocate(m: Machine, size: int) -> int:
    """Zeroed memory, which lasts as long as the launch."""
    address, size = m.arena + m.arena_used, size + 15 & -16
    if size > m.arena_size - m.arena_used - ROW:
        stop(m, Stop.TOO_LARGE, 0)
    m.arena_used += size
    clear(address, size)
    return address


@native
def allocate_rows(m: Machine, size: int) -> int:
    m.arena_used += -m.arena_used & ROW - 1
    return allocate(m, size)


@inline
def row(m: Machine, warp: Warp, site: Site, operand: int) -> int:
    """Where one of a site's operands is."""
    offset = site.operands[operand]
    return where(offset < 0, m.constants, warp.registers) + offset


@inline
def draw(m: Machine) -> int:
    """A random number of 31 bits."""
    m.random = m.random * 6364136223846793005 + 1442695040888963407
    return m.random >> 33 & 0x7FFFFFFF
