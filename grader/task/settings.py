"""A task's settings: its cfg and three of its spec's fields. A shape, SMALL and `--set` each change some."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from grader.core.verdict import UsageError

if TYPE_CHECKING:
    from spec import MegaSpec

SETTABLE_FIELDS = ("batch", "prefill_len", "max_seq")
Cfg = dict[str, Any]
Settings = Mapping[str, Any] | Iterable[str]


def settings_of(spec: "MegaSpec", derived: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A copy of all that can be changed. A cfg key hides a field of the same name.

    A module has no use for the fields. Its `derived` numbers can be changed instead, and then join the cfg.
    """
    others = {name: getattr(spec, name) for name in SETTABLE_FIELDS} if derived is None else derived
    return copy.deepcopy(spec.cfg) | {key: value for key, value in others.items() if key not in spec.cfg}


def changed(spec: "MegaSpec", is_module: bool, changes: Mapping[str, Any]) -> "MegaSpec":
    names = () if is_module else SETTABLE_FIELDS
    fields = {key: value for key, value in changes.items() if key in names and key not in spec.cfg}
    in_cfg = {key: with_lists(value) for key, value in changes.items() if key not in fields}
    return replace(spec, cfg=spec.cfg | in_cfg, **fields)


def changed_from(usual: Mapping[str, Any], settings: Mapping[str, Any]) -> Cfg:
    """The settings that differ from the usual ones."""
    return {key: value for key, value in settings.items() if value != usual.get(key)}


def with_lists(value: Any) -> Any:
    """A cfg holds what JSON keeps."""
    return list(map(with_lists, value)) if isinstance(value, tuple | list) else value


def mistakes_in_changes(what: str, changes: object, known: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(changes, dict):
        yield f"{what} must be a dict of changes, not {type(changes).__name__}"
    elif unknown := [repr(key) for key in changes if key not in known]:
        yield f"{what} changes {', '.join(unknown)}, which cfg doesn't have"


def as_texts(settings: Settings) -> list[str]:
    """Each as KEY=VALUE. A value of None changes nothing: a data set gives that to the keys that a row lacks."""
    if isinstance(settings, Mapping):
        return [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in settings.items()
            if value is not None
        ]
    texts = list(settings) if isinstance(settings, Iterable) and not isinstance(settings, str) else [settings]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"`set` takes a dict, or KEY=VALUE, or a list of those texts; not {settings!r:.60}")
    return texts


def parse_settings(settings: Settings, current: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that a user asks for, each of the type that its setting has in `current`."""
    changes = {}
    for setting in as_texts(settings):
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {setting!r}")
        if key not in current:
            raise UsageError(f"the cfg has no key {key!r}; its keys are {', '.join(current)}")
        changes[key] = _parse_value(key, text, like=current[key])
    return changes


def _parse_value(key: str, text: str, like: object) -> Any:
    kind = type(like)
    as_json = text.lower().replace("(", "[").replace(")", "]").replace(",]", "]")  # a tuple is a list here
    try:
        value = kind(text) if kind in (str, int, float) else json.loads(as_json)
        json.dumps(value, allow_nan=False)
    except ValueError:
        value = None
    if type(value) is not kind:
        raise UsageError(f"{key} takes a value like {json.dumps(like)}, not {text!r}")
    return value
