"""Follow a piece of text through a task's code, to learn whether its words can decide a verdict.

They can't if, wherever the text may go, it is only shown or tested for being empty. Any use that is not listed here
may decide, as an einsum's equation or a dict's key does.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

# Where text lies within a value, outermost first. A step is the keys that reach it, or () if any key might.
Steps = tuple[tuple[Any, ...], ...]
# The values that text goes into; None if it may decide something.
Flows = Iterator[tuple[ast.AST, Steps] | None]
ANY, CALLED = (), ("()",)
MOST_STEPS, MOST_ITEMS = 6, 100  # a deeper or longer collection counts as data, which keeps the search short

MESSAGE_HOOKS = {"check_answer", "check_many"}  # only whether they give a message decides
_SHOWING = {"print", "warn", "bool", "any", "all"}
_MAKING_TEXT = {"str", "repr", "format", "join", "capitalize", "upper", "lower"}
_FINDING_NAMES = {"globals", "locals", "vars", "eval", "exec", "getattr", "attrgetter"}
_FIELD = re.compile(r"\{.*?\}|%\W*\d*\w")


def walk(roots: Iterable[ast.AST], hidden: Collection[ast.AST]) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node below the roots, with its parent, which comes earlier. Annotations and operators are left out."""
    pending = list(roots)
    while pending:
        parent = pending.pop()
        annotation = getattr(parent, "annotation", None) or getattr(parent, "returns", None)
        for node in ast.iter_child_nodes(parent):
            if node._fields and node is not annotation and node not in hidden:
                yield node, parent
                pending.append(node)


def holds(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def name_of(node: ast.AST) -> str:
    return next((getattr(node, key) for key in ("id", "attr", "arg", "name") if hasattr(node, key)), "")


def _loosened(steps: Steps) -> Steps:
    return steps and (ANY, *steps[1:])


def _place(item: ast.AST, items: Sequence[ast.AST]) -> tuple[int, ...]:
    """Its step, which is not known from the first starred item on."""
    place = items.index(item)
    return ANY if any(isinstance(each, ast.Starred) for each in items[: place + 1]) else (place,)


class TaskCode:
    """A model and its neighbours, without the `hidden` nodes. All their top levels count as one scope."""

    def __init__(
        self, trees: Sequence[ast.Module], hooks: Collection[str], hidden: Collection[ast.AST] = ()
    ) -> None:
        self.hooks, self.parents = hooks, dict(walk(trees, hidden))
        self.functions: dict[ast.AST, ast.AST | None] = dict.fromkeys(trees)  # the outermost around each node
        self.reads: dict[str, list[ast.AST]] = defaultdict(list)
        self.bindings: dict[str, list[ast.AST]] = defaultdict(list)
        self.handlers: list[ast.AST] = []
        self.globals: set[str] = set()
        for node, parent in self.parents.items():
            is_function = isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            self.functions[node] = self.functions[parent] or (parent if is_function else None)
            match node:
                case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()) | ast.alias(asname=str()):
                    self.reads[name_of(node)].append(node)
                case ast.Name() | ast.arg() | ast.FunctionDef() | ast.ClassDef():
                    self.bindings[name_of(node)].append(node)
                case ast.AugAssign(target=target):
                    self.reads[name_of(target)].append(target)
                case ast.ExceptHandler(name=str()):
                    self.handlers.append(node)
                case ast.Global(names=names):
                    self.globals.update(names)
        self.fields = {field for node in self.parents for field in self._fields_of(node)}
        self.finds_names = any(self.reads[name] for name in _FINDING_NAMES)
        self.texts: set[ast.AST] = set()
        for node in reversed(self.parents):
            if self._is_text(node):
                self.texts.add(node)

    def _is_text(self, node: ast.AST) -> bool:
        """Whether it is text that can't be empty."""
        match node:
            case ast.Constant(value=str(text)):
                return bool(text) and not isinstance(self.parents[node], ast.JoinedStr | ast.Expr)
            case ast.JoinedStr(values=parts):
                return any(isinstance(part, ast.Constant) and part.value for part in parts)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return left in self.texts or right in self.texts
            case ast.IfExp(body=one, orelse=other):
                return one in self.texts and other in self.texts
            case ast.BinOp(ast.Constant(str(text)), ast.Mod()) | ast.Call(
                ast.Attribute(ast.Constant(str(text)), "format")
            ):
                return bool(_FIELD.sub("", text))
        return False

    def decides(self, text: ast.AST) -> bool:
        pending: list[tuple[ast.AST, Steps]] = [(text, ())]
        seen = set(pending)
        while pending:
            for flow in self._flows(*pending.pop()):
                if flow is None or len(flow[1]) > MOST_STEPS:
                    return True
                if flow not in seen:
                    seen.add(flow)
                    pending.append(flow)
        return False

    def _flows(self, node: ast.AST, steps: Steps) -> Flows:
        """One step onward, for text that lies at `steps` within the value of `node`."""
        match parent := self.parents[node]:
            case ast.Expr() | ast.Assert() | ast.If() | ast.While() | ast.UnaryOp(op=ast.Not()):
                pass
            case ast.Compare(left=left, comparators=[ast.Constant(value=None | "")]) if node is left:
                pass
            case ast.IfExp(test=test) if node is test:
                pass
            case ast.IfExp() | ast.BoolOp():
                yield parent, steps
            case ast.JoinedStr() | ast.FormattedValue() | ast.BinOp(op=ast.Mod()):
                yield parent, ()
            case ast.BinOp(op=ast.Add()):
                yield parent, _loosened(steps)
            case ast.Tuple(elts=items) | ast.List(elts=items) if len(items) <= MOST_ITEMS:
                yield parent, (_place(node, items), *steps)
            case ast.Dict(keys=keys) if len(keys) <= MOST_ITEMS and {node, None}.isdisjoint(keys):
                yield parent, (ANY, *steps)
            case ast.ListComp() | ast.GeneratorExp():
                yield parent, (ANY, *steps)
            case ast.Starred() if steps:
                yield parent, steps[1:]
            case ast.Subscript(value=value, slice=key) if node is value and steps:
                if isinstance(key, ast.Slice):
                    yield parent, _loosened(steps)
                elif not (steps[0] and isinstance(key, ast.Constant) and key.value not in steps[0]):
                    yield parent, steps[1:]
            case ast.Attribute(attr=name) if steps and name in {*self.fields, "append", "extend"}:
                if name in steps[0] or (name in self.fields and not steps[0]):
                    yield parent, steps[1:]
            case ast.Attribute(attr=name) if name in _MAKING_TEXT and not steps:
                yield parent, (CALLED,)
            case ast.Assign(targets=targets):
                for target in targets:
                    yield from self._stored(target, steps)
            case ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
                yield from self._stored(target, steps)
                if isinstance(parent, ast.NamedExpr):
                    yield parent, steps
            case ast.AugAssign(target=target, op=ast.Add()) if not steps or self._is_own_list(target):
                yield from self._stored(target, _loosened(steps))
            case ast.For(target=target, iter=items) | ast.comprehension(target=target, iter=items):
                if node is items:
                    yield from self._stored(target, steps[1:]) if steps else [None]
            case ast.Return() | ast.Yield():
                function: ast.AST = parent
                while not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                    function = self.parents[function]
                each = (ANY,) * isinstance(parent, ast.Yield)
                yield from self._stored(function, (CALLED, *each, *steps))
            case ast.Call(func=function) if node is function:
                yield (parent, steps[1:]) if steps[:1] == (CALLED,) else None
            case ast.Call():
                yield from self._passed(parent, node, steps)
            case ast.keyword() if isinstance(call := self.parents[parent], ast.Call):
                yield from self._passed(call, parent, steps)
            case _:
                yield None

    def _stored(self, target: ast.AST, steps: Steps) -> Flows:
        match target:
            case ast.Tuple(elts=names) | ast.List(elts=names) if steps and not holds(target, ast.Starred):
                for place, each in enumerate(names):
                    if not steps[0] or place in steps[0]:
                        yield from self._stored(each, steps[1:])
            case ast.arg():
                yield from ((read, steps) for read in self.reads_of(target))
            case ast.Name(id=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                reads, is_top = self.reads_of(target), not self.is_local(target)
                is_reached_otherwise = self.finds_names or getattr(target, "decorator_list", None)
                yield from ((read, steps) for read in reads)
                if owner := self._class_of(target):
                    fields = self._fields_of(owner)
                    own = (CALLED, (fields.index(name), name), *steps) if name in fields else None
                    yield from self._stored(owner, own) if own else [None]
                elif is_top and name in MESSAGE_HOOKS:
                    pass
                elif (is_top and name in self.hooks) or (is_reached_otherwise and not reads):
                    yield None
            case _:
                yield None

    def _passed(self, call: ast.Call, argument: ast.AST, steps: Steps) -> Flows:
        name, owner = name_of(call.func), getattr(call.func, "value", None)
        place = _place(argument, call.args) if argument in call.args else ANY
        sort_key = next((each.value for each in call.keywords if each.arg == "key"), None)
        if isinstance(self.parents[call], ast.Raise):
            yield from ((read, ()) for handler in self.handlers for read in self.reads_of(handler))
        elif self.bindings[name] and not owner:
            for definition in self.bindings[name]:
                yield from self._received(definition, call, argument, steps)
        elif name in _SHOWING or (
            name == "MegaSpec" and name_of(argument) not in ("cfg", None) and not place
        ):
            pass
        elif name in _MAKING_TEXT:
            yield call, ()
        elif name in ("append", "extend") and owner and self._is_own_list(owner):
            yield from self._stored(owner, (ANY, *steps[name == "extend" :]))
        elif owner or not place:
            yield None
        elif name == "next":
            yield call, steps[place == (0,) :]
        elif name in ("zip", "enumerate") and steps:
            yield call, (ANY, (1,) if name == "enumerate" else place, *steps[1:])
        elif name == "sorted" and isinstance(sort_key, ast.Lambda) and steps:
            yield call, _loosened(steps)
            yield from self._stored(sort_key.args.args[0], steps[1:]) if sort_key.args.args else [None]
        elif name in ("list", "tuple") or (name == "filter" and isinstance(call.args[0], ast.Constant)):
            yield (call, _loosened(steps)) if steps else None
        else:
            yield None

    def _received(self, definition: ast.AST, call: ast.Call, argument: ast.AST, steps: Steps) -> Flows:
        """By a function or a named tuple of the task's own."""
        parameters = definition.args if isinstance(definition, ast.FunctionDef) else None
        named = {each.arg: each for each in parameters.posonlyargs + parameters.args} if parameters else {}
        names = list(named) or self._fields_of(definition)
        if isinstance(argument, ast.keyword):
            named |= {each.arg: each for each in parameters.kwonlyargs} if parameters else {}
            chosen, may_overflow = [name for name in named or names if name == argument.arg], False
        else:
            place = _place(argument, call.args)
            chosen = names[place[0] :][:1] if place else names
            may_overflow = not (place and chosen)
        if may_overflow and parameters and parameters.vararg:
            yield from self._stored(parameters.vararg, (ANY, *steps))
        elif not chosen:
            yield None
        for name in chosen:
            yield from (
                self._stored(named[name], steps) if named else [(call, ((names.index(name), name), *steps))]
            )

    def reads_of(self, binding: ast.AST) -> list[ast.AST]:
        """Every read that may see what is stored there, and perhaps some more."""
        function = None if name_of(binding) in self.globals else self.functions[binding]
        return [read for read in self.reads[name_of(binding)] if function in (None, self.functions[read])]

    def is_local(self, target: ast.AST) -> bool:
        return (
            bool(self.functions[target])
            and name_of(target) not in self.globals
            and not self._class_of(target)
        )

    def _is_own_list(self, node: ast.AST) -> bool:
        """Whether it names a list that its function made, so that adding to it changes no other value."""
        own = [each for each in self.bindings[name_of(node)] if self.functions[each] is self.functions[node]]
        made = (isinstance(getattr(self.parents[each], "value", None), ast.List) for each in own)
        return isinstance(node, ast.Name) and self.is_local(node) and bool(own) and all(made)

    def _class_of(self, target: ast.AST) -> ast.ClassDef | None:
        while not isinstance(target := self.parents[target], ast.ClassDef | ast.FunctionDef | ast.Module):
            pass
        return target if isinstance(target, ast.ClassDef) else None

    @staticmethod
    def _fields_of(node: ast.AST) -> list[str]:
        """Those of a named tuple that has no methods."""
        match node:
            case ast.ClassDef(bases=[base], body=body) if name_of(base) == "NamedTuple":
                if not holds(node, ast.FunctionDef):
                    return [name_of(each.target) for each in body if isinstance(each, ast.AnnAssign)]
        return []
