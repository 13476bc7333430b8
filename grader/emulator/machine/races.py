"""Find accesses that race, whichever of the two came first in this run.

Memory that a launch may write has a shadow, in which each cell holds the marks of its last write and two loads. A
page's cells are as large as the accesses so far allow, so a warp that moves 512 bytes in one piece touches one cell.
"""

from enum import IntEnum

from grader.emulator.machine.order import covers, extend, link_at, reaches, receive, search
from grader.emulator.machine.state import (
    SHARED_WINDOW,
    SUSPECTS,
    Block,
    Conflict,
    Machine,
    Mark,
    Page,
    Region,
    Site,
    Stop,
    Suspect,
    Trait,
    Warp,
    allocate,
    stop,
)
from grader.emulator.native.compiler import inline, native, rare
from grader.emulator.native.memory import Array, copy, load, size_of
from grader.emulator.native.values import LANES, U8, U32, U64, lowest_bit

PAGE_SHIFT, LARGEST_SHIFT = 12, 9
PAGE_BYTES = 1 << PAGE_SHIFT
AGREED = -1  # as a mark's site: several warps wrote the same value, so a reader may rely on any of them


class Missing(IntEnum):
    """Which link would have put a load after another block's write."""

    SIGNAL = 0
    BARRIER = 1
    ACQUIRE = 2


@native
def watch(m: Machine, region: Region) -> None:
    """Remember the accesses to a region from now on."""
    count = (region.high - region.low >> PAGE_SHIFT) + 1
    region.pages = Array(Page, allocate(m, count * size_of(Page)))


@inline
def _page(m: Machine, region: Region, at: int, end: int) -> Page:
    """The page of an offset, with cells that the bytes up to `end` fill exactly."""
    page = region.pages[at >> PAGE_SHIFT]
    shift = lowest_bit(at | end | 1 << LARGEST_SHIFT)
    if not (page.writes.address | page.reads.address):
        page.shift = shift
    elif shift < page.shift:
        page.writes, page.reads = (
            _split(m, page.writes, 1, page.shift, shift),
            _split(m, page.reads, 2, page.shift, shift),
        )
        page.shift = shift
    return page


@rare
def _split(m: Machine, marks: Array[Mark], each: int, old_shift: int, shift: int) -> Array[Mark]:
    if not marks:
        return marks
    finer = _new_marks(m, each, shift)
    for cell in range(PAGE_BYTES >> shift):
        for at in range(each):
            _set(finer[each * cell + at], marks[each * (cell >> old_shift - shift) + at])
    return finer


@inline
def _new_marks(m: Machine, each: int, shift: int) -> Array[Mark]:
    return Array(Mark, allocate(m, each * size_of(Mark) * (PAGE_BYTES >> shift)))


@inline
def _set(mark: Mark, other: Mark) -> None:
    copy(mark.address, other.address, size_of(Mark))


@inline
def last_write(m: Machine, region: Region, address: int) -> Mark:
    page = Page(m.arena)  # the arena starts with zeros
    if region.pages:
        page = region.pages[address - region.low >> PAGE_SHIFT]
    return (
        page.writes[(address - region.low & PAGE_BYTES - 1) >> page.shift] if page.writes else Mark(m.arena)
    )


@inline
def sign(m: Machine, warp: Warp, site: Site, agent: int, carry: int) -> None:
    """Prepare the mark that the coming accesses will leave."""
    m.own.time, m.own.who, m.own.site, m.own.carry = (
        m.time,
        warp.block.serial << 8 | agent,
        site.number,
        carry,
    )


@inline
def _is_earlier(warp: Warp, mark: Mark, in_shared: bool) -> bool:
    """The quick test: there is no such access, or the warp's clock covers it."""
    is_own = mark.who >> 8 == warp.block.serial
    return mark.time <= warp.knowledge.clock[mark.who & 255] if is_own else in_shared | (mark.time == 0)


@inline
def note_load(m: Machine, warp: Warp, site: Site, region: Region, address: int, size: int) -> None:
    in_shared, is_strong = address >= SHARED_WINDOW, site.traits & Trait.STRONG != 0
    needs_care = site.traits & (Trait.STRONG | Trait.READ_ONLY | Trait.PROXY) != 0
    at, end = address - region.low, address - region.low + size
    while at < end:
        page, page_end = _page(m, region, at, end), min(end, (at | PAGE_BYTES - 1) + 1)
        if not page.reads and not is_strong:
            page.reads = _new_marks(m, 2, page.shift)
        first = (at & PAGE_BYTES - 1) >> page.shift
        for cell in range(first, first + (page_end - at >> page.shift)):
            if page.writes and (needs_care or not _is_earlier(warp, page.writes[cell], in_shared)):
                _check_load(m, warp, site, page.writes[cell], region.low + at + (cell - first << page.shift))
            if not is_strong:
                last, before = page.reads[2 * cell], page.reads[2 * cell + 1]
                # Keep the last load by another block or, failing that, by another warp.
                is_neighbour = last.who >> 8 == m.own.who >> 8
                has_room = last.who != m.own.who and (
                    in_shared or not is_neighbour or _is_earlier(warp, before, False)
                )
                # Of the warps that make one load together, the first is the one that uses the value.
                if (
                    is_neighbour
                    and last.who < m.own.who
                    and last.site == site.number
                    and last.time > warp.arrived
                ):
                    last = before if has_room else m.other
                elif has_room:
                    _set(before, last)
                _set(last, m.own)
        at = page_end


@native
def _check_load(m: Machine, warp: Warp, site: Site, write: Mark, address: int) -> None:
    serial, in_shared = write.who >> 8, address >= SHARED_WINDOW
    is_own = serial == warp.block.serial
    if not write.time or (in_shared and not is_own) or _is_from_before(m, warp, write):
        return
    if site.traits & Trait.STRONG:
        receive(m, warp, site, write)
    if site.traits & Trait.READ_ONLY:
        _report(m, Conflict.READ_ONLY, write)
    if write.site == AGREED:
        return
    is_asynchronous = write.who & 255 >= LANES
    if not _is_earlier(warp, write, in_shared):
        if site.traits & Trait.STRONG and not is_asynchronous:
            is_signal = m.sites[write.site].traits & Trait.STRONG != 0 or was_polled(
                warp.block, address + m.to_model
            )
            if is_own or is_signal or not site.traits & Trait.TRUSTS:
                return
        # A load that goes past L1 needs the writer's release, but no acquire.
        known = warp.knowledge.seen if site.traits & Trait.UNCACHED else warp.knowledge.acquired
        if in_shared or not reaches(m, known, write):
            _suspect(m, Conflict.LOAD_WRITE, write, m.own)
    if site.traits & Trait.PROXY and not m.sites[write.site].traits & Trait.PROXY:
        fenced = warp.block.proxy_fenced if in_shared else m.histories[warp.block.serial].proxy_fenced
        if write.time > (fenced if in_shared else max(fenced, m.histories[serial].proxy_fenced)):
            _report(m, Conflict.PROXY, write)


@inline
def _is_from_before(m: Machine, warp: Warp, mark: Mark) -> bool:
    """Whether an earlier launch left it. That one must have ended."""
    if m.unfinished_serial <= mark.who >> 8 < m.first_serial and not warp.knowledge.has_waited:
        _report(m, Conflict.GRID_WAIT, mark)
    return mark.who >> 8 < m.first_serial


@inline
def _polled_bit(model_address: int) -> int:
    return (model_address >> 5) * 0x9E3779B1 >> 20 & 1023


@inline
def note_polled(block: Block, model_address: int) -> None:
    bit = _polled_bit(model_address)
    block.polled[bit >> 6] |= 1 << (bit & 63)


@inline
def was_polled(block: Block, model_address: int) -> bool:
    bit = _polled_bit(model_address)
    return block.polled[bit >> 6] >> (bit & 63) & 1 != 0


@inline
def differ(first: int, second: int, size: int) -> bool:
    """`size` is a power of two."""
    if size == 4:
        return load(U32, first) != load(U32, second)
    for at in range(0, size, 8 if size > 4 else 1):
        if (
            load(U64, first + at) != load(U64, second + at)
            if size > 4
            else load(U8, first + at) != load(U8, second + at)
        ):
            return True
    return False


@inline
def note_write(
    m: Machine, warp: Warp, site: Site, region: Region, address: int, size: int, source: int
) -> bool:
    """Before the bytes at `source` are written there. Returns whether that changes any."""
    in_shared, changes = address >= SHARED_WINDOW, False
    at, end = address - region.low, address - region.low + size
    while at < end:
        page, page_end = _page(m, region, at, end), min(end, (at | PAGE_BYTES - 1) + 1)
        if not page.writes:
            page.writes = _new_marks(m, 1, page.shift)
        cell, size = (at & PAGE_BYTES - 1) >> page.shift, 1 << page.shift
        while at < page_end:
            write = page.writes[cell]
            if differ(region.low + region.to_host + at, source, size):
                changes = True
                if not _is_earlier(warp, write, in_shared):
                    _check_write(m, warp, site, write, Conflict.WRITE_WRITE, in_shared)
                for which in (0, 1):
                    if page.reads and not _is_earlier(warp, page.reads[2 * cell + which], in_shared):
                        _check_write(
                            m, warp, site, page.reads[2 * cell + which], Conflict.WRITE_LOAD, in_shared
                        )
                carried = write.carry
                _set(write, m.own)
                if site.reads_too:  # an atomic passes on what the address carried, and a store replaces it
                    write.carry = _carry_on(m, carried) if m.own.carry else carried
            elif (
                not site.reads_too
                and not _is_earlier(warp, write, in_shared)
                and write.who >> 8 >= m.first_serial
            ):
                write.site = AGREED
                write.carry = _carry_on(m, write.carry) if m.own.carry else write.carry
            at, source, cell = at + size, source + size, cell + 1
    return changes


@native
def _carry_on(m: Machine, carried: int) -> int:
    """Neighbouring cells mostly carry the same, and so can share the new link."""
    last = link_at(m, m.extended)
    if not m.extended or last.first != carried or last.second != m.own.carry:
        m.extended = extend(m, carried, m.own.carry)
    return m.extended


@rare
def _check_write(m: Machine, warp: Warp, site: Site, other: Mark, conflict: int, in_shared: bool) -> None:
    """A write can't come before an access that it has waited for, however weak the signals. So this asks only that."""
    serial = other.who >> 8
    if _is_from_before(m, warp, other) or other.site == AGREED:
        return
    if warp.knowledge.heard >= other.time and m.histories[serial].signalled >= other.time:
        return
    if serial == warp.block.serial and warp.knowledge.heard >= other.time:
        return
    is_strong = m.sites[other.site].traits & Trait.STRONG != 0
    if conflict == Conflict.WRITE_LOAD:
        _suspect(m, conflict, other, other)
    elif m.stores_copies and in_shared and other.site == site.number:
        return
    elif not (site.traits & Trait.STEERS or (is_strong and site.traits & Trait.STRONG)):
        _report(m, conflict, other)


@rare
def _suspect(m: Machine, conflict: int, other: Mark, loaded: Mark) -> None:
    """Triton has several warps load a small tensor and only one store it, with no barrier between. That is harmless."""
    block = m.histories[loaded.who >> 8].block
    if _is_used(m, loaded):
        _report(m, conflict, other)
    for at in range(block.suspect_count if block else 0):
        known = _load_of(block.suspects[at])
        if known.site == loaded.site and known.who == loaded.who:
            return
    if block and block.suspect_count < SUSPECTS:
        suspect = block.suspects[block.suspect_count]
        suspect.conflict, block.suspect_count = conflict, block.suspect_count + 1
        _set(suspect.own, m.own)
        _set(suspect.other, other)
        _find_missing_link(m, conflict, other)
        suspect.missing_link, suspect.missing_site = m.missing_link, m.missing_site


@inline
def _load_of(suspect: Suspect) -> Mark:
    return suspect.own if suspect.conflict == Conflict.LOAD_WRITE else suspect.other


@native
def _is_used(m: Machine, loaded: Mark) -> bool:
    uses, loader, at = m.sites[loaded.site].uses, loaded.who & 255, 0
    if not uses or loader >= LANES:
        return True
    while uses[at] >= 0 and not m.histories[loaded.who >> 8].writers[uses[at]] >> loader & 1:
        at += 1
    return uses[at] >= 0


@native
def try_suspects(m: Machine, block: Block) -> None:
    for at in range(block.suspect_count):
        suspect = block.suspects[at]
        if _is_used(m, _load_of(suspect)):
            m.conflict, m.missing_link, m.missing_site = (
                suspect.conflict,
                suspect.missing_link,
                suspect.missing_site,
            )
            _set(m.own, suspect.own)
            _set(m.other, suspect.other)
            stop(m, Stop.RACE, 0)


@rare
def _report(m: Machine, conflict: int, other: Mark) -> None:
    """It doesn't return."""
    m.conflict = conflict
    _set(m.other, other)
    _find_missing_link(m, conflict, other)
    stop(m, Stop.RACE, 0)


@rare
def _find_missing_link(m: Machine, conflict: int, other: Mark) -> None:
    """Look for the writer's release that came nearest to being enough."""
    warp, m.missing_link = m.warp, Missing.SIGNAL
    number = m.histories[(other.who if conflict == Conflict.LOAD_WRITE else m.own.who) >> 8].released
    if (
        conflict == Conflict.WRITE_LOAD
        and number != warp.released
        and warp.arrived <= link_at(m, number).time <= other.time
    ):
        m.missing_link, m.missing_site = Missing.BARRIER * (number != 0), link_at(m, number).site
    while conflict == Conflict.LOAD_WRITE and number:
        link = link_at(m, number)
        if covers(link, other):
            if search(m, warp.knowledge.seen, link, other):
                m.missing_link, m.missing_site = Missing.ACQUIRE, warp.block.relaxed_site
        elif m.missing_link == Missing.SIGNAL and search(m, warp.knowledge.seen, link, other):
            m.missing_link, m.missing_site = Missing.BARRIER, link.site
        number = link.earlier if link.time >= other.time else 0
