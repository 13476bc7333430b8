"""What the two machines say: Hello, a Request, any number of Stage and Result, and then Finished or Failed."""

from typing import Any, Generic, TypeVar

from msgspec import Struct

from grader.core.solution import Solution
from grader.tools.work import Work

T = TypeVar("T")


class Message(Struct, frozen=True, tag=True):
    pass


class Hello(Message, frozen=True):
    """Every version must be able to read this one."""

    version: str


class Request(Message, frozen=True):
    work: Work
    options: dict[str, Any]  # its task is one of `task_files`
    task_files: dict[str, bytes]
    solutions: dict[str, Solution]  # by the text that the user typed


class Stage(Message, frozen=True):
    text: str


class Result(Message, Generic[T], frozen=True):
    value: T


class Finished(Message, frozen=True):
    """The host has removed what it was sent."""


class Failed(Message, frozen=True):
    reason: str
    is_usage_error: bool
