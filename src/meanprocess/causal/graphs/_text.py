"""A strict reader of DOT and dagitty text. Whatever it does not understand is an error, never a lost edge."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple, TypeAlias

import networkx as nx

from meanprocess.errors import InputError

Attributes: TypeAlias = dict[str, str]

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\ufeff|//[^\n]*|\#[^\n]*|/\*.*?\*/)
      | (?P<arrow><->|->|<-|--)
      | (?P<quoted>"(?:\\.|[^"\\])*")
      | (?P<word>-?[\w.]+)
      | (?P<mark>[{}\[\];,=:])
      | (?P<html><(?:[^<>]|<[^<>]*>)*>)""",
    re.VERBOSE | re.DOTALL,
)
_DIRECTIONS = {"forward": "->", "back": "<-", "both": "<->", "none": "--"}
_DEEPEST = 50


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def read_graph(text: str) -> nx.MultiDiGraph:
    """The nodes with their attributes, and the edges. A two-headed edge has the attribute `dir="both"`.

    >>> list(read_graph("dag { x -> { y z }; z <- u }").edges())
    [('x', 'y'), ('x', 'z'), ('u', 'z')]
    """
    return _Reader(text).read()


def _tokens(text: str) -> Iterator[_Token]:
    position, line = 0, 1
    while position < len(text):
        found = _TOKEN.match(text, position)
        if not found or not found.lastgroup:
            raise InputError(
                f"Cannot read the graph at {text[position : position + 12]!r} on line {line}. "
                "Write edges as a -> b, and put unusual names in double quotes."
            )
        if found.lastgroup == "quoted":
            yield _Token("quoted", found[0][1:-1].replace('\\"', '"').replace("\\\n", ""), line)
        elif found.lastgroup != "skip":
            yield _Token(found[0] if found.lastgroup == "mark" else found.lastgroup, found[0], line)
        position, line = found.end(), line + found[0].count("\n")
    yield _Token("end", "the end", line)


class _Reader:
    def __init__(self, text: str) -> None:
        self._ahead = list(_tokens(text))[::-1]
        self._graph = nx.MultiDiGraph()

    def read(self) -> nx.MultiDiGraph:
        self._keyword("strict")
        if self._keyword("graph", "pdag", "mag", "pag"):
            raise InputError("The graph is not a directed acyclic one. Start it with 'digraph' or 'dag'.")
        if self._keyword("digraph", "dag") and self._ahead[-1].kind != "{":
            self._name()
        self._statements({}, {}, until="end", depth=0)
        return self._graph

    def _take(self, *kinds: str) -> _Token | None:
        return self._ahead.pop() if self._ahead[-1].kind in kinds else None

    def _keyword(self, *words: str, before: str | None = None) -> bool:
        """Take one of these words, unless it is plainly a node's name."""
        token = self._ahead[-1]
        if token.kind != "word" or token.text.lower() not in words:
            return False
        following = self._ahead[-2].kind
        if following == "arrow" or before not in (None, following):
            return False
        self._ahead.pop()
        return True

    def _name(self) -> str:
        if token := self._take("word", "quoted", "html"):
            return token.text
        found = self._ahead[-1]
        raise InputError(
            f"Cannot read the graph on line {found.line}: a name should come before {found.text!r}. "
            "Check its arrows and brackets."
        )

    def _statements(self, of_nodes: Attributes, of_edges: Attributes, until: str, depth: int) -> list[str]:
        """Read to the end of a block, whose default attributes end with it, and give the nodes that it names."""
        if depth > _DEEPEST:
            raise InputError(f"The graph's braces are nested over {_DEEPEST} deep. Flatten them.")
        named: list[str] = []
        while not self._take(until):
            if self._take(";", ","):
                continue
            if self._keyword("node", before="["):
                of_nodes = of_nodes | self._attributes()
            elif self._keyword("edge", before="["):
                of_edges = of_edges | self._attributes()
            elif self._keyword("graph", before="["):
                self._attributes()
            elif len(self._ahead) > 1 and self._ahead[-2].kind == "=":
                self._name(), self._take("="), self._name()
            else:
                named += self._chain(of_nodes, of_edges, depth)
        return named

    def _chain(self, of_nodes: Attributes, of_edges: Attributes, depth: int) -> list[str]:
        ends, arrows = [self._end(of_nodes, of_edges, depth)], []
        while arrow := self._take("arrow"):
            arrows.append(arrow)
            ends.append(self._end(of_nodes, of_edges, depth))
        attributes = self._attributes()
        if not arrows:
            self._graph.add_nodes_from((node, attributes) for node in ends[0])
        for arrow, lefts, rights in zip(arrows, ends, ends[1:], strict=False):
            for left, right in product(lefts, rights):
                self._add_edge(left, arrow, right, of_edges | attributes)
        return [node for end in ends for node in end]

    def _end(self, of_nodes: Attributes, of_edges: Attributes, depth: int) -> list[str]:
        if self._keyword("subgraph") and self._ahead[-1].kind != "{":
            self._name()
        if self._take("{"):
            return self._statements(of_nodes, of_edges, until="}", depth=depth + 1)
        node = self._name().strip()
        while self._take(":"):  # A port only says where on the node an edge is drawn.
            self._name()
        if node not in self._graph:
            self._graph.add_nodes_from([(node, of_nodes)])
        return [node]

    def _attributes(self) -> Attributes:
        found = {}
        while self._take("["):
            while not self._take("]"):
                if not self._take(";", ","):
                    key = self._name().lower()
                    found[key] = self._name() if self._take("=") else "true"
        return found

    def _add_edge(self, left: str, arrow: _Token, right: str, attributes: Mapping[str, str]) -> None:
        drawn = _DIRECTIONS.get(attributes.get("dir", "forward").lower(), "--") if arrow.text == "->" else arrow.text
        if drawn == "--":
            raise InputError(
                f"The edge between {left!r} and {right!r}, on line {arrow.line} of the graph, has no direction. "
                "Give it one, or give a graph for each."
            )
        if attributes.get("style") != "invis":
            ends = (right, left) if drawn == "<-" else (left, right)
            self._graph.add_edge(*ends, dir="both" if drawn == "<->" else "forward")
