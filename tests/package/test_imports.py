"""Imports run one way."""

import ast
import sys
from collections import Counter, defaultdict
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
    {"doctor"},
]


def modules_in(top):
    paths = (ROOT / top).rglob("*.py")
    return {
        ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path for path in paths
    }


FILES = modules_in("kfn")


def imports_of(module, files=FILES):
    """Also those inside functions."""
    package = module if files[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(files[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{source}.{alias.name}") in files else source for alias in node.names)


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


# Each package that travels to a pod, and those that it may import.
IN_A_POD = {
    "torchgang_runtime": set(),
    "torchgang_gang": {"torchgang_runtime"},
    "torchgang_workers": {"torchgang_runtime", "torchgang_gang", "torchgang_trainers"},
    "launcher": {"torchgang_runtime", "torchgang_gang", "torchgang_workers"},
    "torchgang_checkpoint": {"torchgang_runtime"},
    "torchgang_trainers": {"torchgang_runtime", "torchgang_checkpoint"},
    "torchgang_loop": {"torchgang_runtime", "torchgang_checkpoint", "torchgang_trainers"},
}


def test_the_packages_of_a_pod_import_one_way_and_the_launchers_need_only_python():
    assert {path.parent.name for path in ROOT.glob("trainer/*/__init__.py")} == IN_A_POD.keys()
    files = modules_in("trainer")
    for module in files:
        package, imported = module.partition(".")[0], {each.partition(".")[0] for each in imports_of(module, files)}
        if package in IN_A_POD:
            assert imported & IN_A_POD.keys() <= {package, *IN_A_POD[package]}, module
        if package in ("launcher", *IN_A_POD["launcher"]):
            assert imported <= {*sys.stdlib_module_names, *IN_A_POD}, module


def test_no_directory_of_the_source_has_over_25_files():
    counts = Counter(path.parent for top in ("kfn", "trainer") for path in modules_in(top).values())
    assert [directory for directory, count in counts.items() if count > 25] == []
