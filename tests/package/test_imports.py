"""Imports inside kfn/torchgang run one way."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support import ROOT

# A part imports only from earlier layers. What is not listed, such as the commands, is above them all.
LAYERS = [
    {"errors", "format", "kube", "start_up"},
    {"package", "schemas", "source", "workloads"},
    {"programs", "run"},
    {"render"},
    {"checks", "function", "local", "cluster"},
]
FILES = {
    ".".join(path.relative_to(ROOT / "kfn").with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "kfn/torchgang").rglob("*.py")
}


def imports_of(module):
    """Also those inside functions."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{source}.{alias.name}") in FILES else source for alias in node.names)


GRAPH = {module: FILES.keys() & set(imports_of(module)) for module in FILES}


def part_of(module):
    return f"{module}.".split(".")[1]


def layer_of(module):
    return next((number for number, parts in enumerate(LAYERS) if part_of(module) in parts), len(LAYERS))


def test_imports_run_downwards_and_form_no_cycle():
    assert set().union(*LAYERS) <= set(map(part_of, FILES))
    upwards = [
        (module, imported)
        for module in GRAPH
        for imported in GRAPH[module]
        if part_of(imported) != part_of(module) and layer_of(module) <= layer_of(imported)
        if layer_of(module) < len(LAYERS)
    ]
    assert upwards == []
    TopologicalSorter(GRAPH).prepare()


def test_the_directories_of_one_part_form_no_cycle():
    """Where two modules' paths part, each stands for the whole directory that it is in."""
    graph = defaultdict(set)
    for module, imports in GRAPH.items():
        for imported in imports:
            paths = module.split("."), imported.split(".")
            depth = next((at for at, (ours, theirs) in enumerate(zip(*paths, strict=False), 1) if ours != theirs), None)
            if depth:
                graph[".".join(paths[0][:depth])].add(".".join(paths[1][:depth]))
    assert "torchgang.cluster.model" in graph["torchgang.cluster.actions"]
    TopologicalSorter(graph).prepare()
