"""Smaller sizes that the grader chooses: it halves a task's numbers for as long as the reference still runs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import itemgetter
from typing import Any

from grader.task.settings import Cfg, changed_from

KeyPath = tuple[Any, ...]  # a cfg key, then indices into its lists
# The load of a call at a cfg, with 1 for the most that is small; None if the module doesn't run at it.
LoadAt = Callable[[Cfg], float | None]
Shapes = tuple[list[tuple[int, ...]], list[tuple[int, ...]]]  # of the weights, and of a call's other tensors
FLOORS = (16, 4)  # the first is what `tl.dot` needs; a size goes below it only if that wasn't enough
LEAST_GAIN = 0.02  # of the load, for a halving to be worth it


def small_changes(cfg: Cfg, shaped: Cfg, fixed: Collection[str], load: LoadAt) -> Cfg:
    """The halvings that make `cfg` small, applied to a shape of it so that shapes stay distinct."""
    return changed_from(shaped, _halved(shaped, _find_halvings(cfg, fixed, load)))


def cut_settings(cfg: Cfg, load: LoadAt, shapes: Callable[[Cfg], Shapes | None]) -> Cfg:
    """Halve whatever changes the shapes least, until the load is at most 1 or nothing more can be."""
    now, before = load(cfg), shapes(cfg)
    while now and before and now > 1:
        alone = [[place] for place, size in _sizes(cfg) if size > 1]
        together = [places for size, places in _groups(cfg, ()).items() if size > 1 and places[1:]]
        cuts = (_halved(cfg, Counter(places)) for places in alone + together)
        better = [(lower, cut) for cut in cuts if (lower := load(cut) or now) < (1 - LEAST_GAIN) * now]
        tried = []
        for lower, cut in sorted(better, key=itemgetter(0)):
            if after := shapes(cut):
                tried.append((harm := _harm(before, after), lower, cut, after))
                if not any(harm):  # none can beat it, and shapes are slow to find
                    break
        if not tried:
            break
        _, now, cfg, before = min(tried, key=itemgetter(0))
    return cfg


def _harm(before: Shapes, after: Shapes) -> tuple[bool, ...]:
    """A cut to the batch or the depth changes only first axes, and no matrix among the weights.

    One that changes none of these shapes is to a count of heads or groups, which decides their width.
    """
    weights, others = (
        [(a, b) for a, b in zip(*pair, strict=False) if a != b] for pair in zip(before, after, strict=True)
    )
    is_stack = any(a[2:] for a, _ in weights) and all(a[1:] and a[1:] == b[1:] for a, b in weights)
    if is_stack or len(before[0]) != len(after[0]):  # there are fewer layers
        weights = []
    return (
        any(a[-2:] != b[-2:] for a, b in weights),
        any(a[1:] and a[-1:] != b[-1:] for a, b in others),
        before == after,
        any(a[1:] != b[1:] for a, b in others),
    )


def _find_halvings(cfg: Cfg, fixed: Collection[str], load: LoadAt) -> Counter[KeyPath]:
    """Equal numbers are halved together, since a file often states one size twice. Such groups take turns."""
    halvings: Counter[KeyPath] = Counter()
    least = load(cfg) or 0
    for floor in FLOORS:
        waiting = list(_groups(cfg, fixed).values())
        while waiting and least > 1:
            places, now = waiting.pop(0), _halved(cfg, halvings)
            if (size := dict(_sizes(now))[places[0]]) < 2 * floor:
                continue
            tried = halvings + Counter(places)
            if (lower := load(_halved(cfg, tried))) is None:
                # It may have come down to a number that must divide it, such as a count of groups.
                tried = halvings + Counter(_groups(now, fixed)[size])
                lower = load(_halved(cfg, tried))
            # A number that isn't a size, such as a bound to clamp to, leaves the load as it was.
            if lower is not None and lower < (1 - LEAST_GAIN) * least:
                halvings, least = tried, lower
                waiting.append(places)
    return halvings


def _groups(cfg: Cfg, fixed: Collection[str]) -> dict[int, list[KeyPath]]:
    """The places of each whole number that may change, the largest first."""
    groups: dict[int, list[KeyPath]] = {}
    for place, size in sorted(_sizes(cfg), key=lambda each: -each[1]):
        if place[0] not in fixed:
            groups.setdefault(size, []).append(place)
    return groups


def _sizes(value: Any, place: KeyPath = ()) -> Iterator[tuple[KeyPath, int]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _sizes(item, (*place, key))
    elif type(value) is int:
        yield place, value


def _halved(value: Any, halvings: Mapping[KeyPath, int], place: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {key: _halved(item, halvings, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_halved(item, halvings, (*place, index)) for index, item in enumerate(value)]
    if place not in halvings:
        return value
    return max(1, value >> halvings[place] | value & 1)  # an odd size stays odd, so its ragged edge is tested
