"""A set of objects in which one can look up another that it names."""

from collections import defaultdict
from collections.abc import Iterable

from .objects import Object, kind_of, name_of, namespace_of

Kind = tuple[str, str]

CONFIG_MAP = ("", "ConfigMap")
SERVICE = ("", "Service")
PVC = ("", "PersistentVolumeClaim")
LIMIT_RANGE = ("", "LimitRange")
QUOTA = ("", "ResourceQuota")
POLICY = ("networking.k8s.io", "NetworkPolicy")


class Catalog:
    def __init__(self, objects: Iterable[Object], wider: "Catalog | None" = None) -> None:
        """`wider` is asked for what these objects lack: the other files, say."""
        self._wider = wider
        self._by_kind: dict[Kind, list[Object]] = defaultdict(list)
        self._by_name: dict[tuple[Kind, str], dict[str, list[Object]]] = defaultdict(dict)
        for manifest in objects:
            kind = kind_of(manifest)
            self._by_kind[kind].append(manifest)
            self._by_name[kind, name_of(manifest)].setdefault(namespace_of(manifest), []).append(manifest)

    def all(self, kind: Kind) -> list[Object]:
        return self._by_kind.get(kind, [])

    def nearest(self, kind: Kind) -> list[Object]:
        """These objects of that kind, or if there are none, the wider ones."""
        return self.all(kind) or (self._wider.nearest(kind) if self._wider else [])

    def has(self, kind: Kind, name: str) -> bool:
        return (kind, name) in self._by_name or bool(self._wider and self._wider.has(kind, name))

    def find(self, kind: Kind, name: str, namespace: str = "") -> Object | None:
        """An object with no namespace may land in any. Of several candidates none is chosen."""
        spaces = self._by_name.get((kind, name), {})
        found = spaces.get(namespace) or spaces.get("")
        if not found and not namespace and len(spaces) == 1:
            (found,) = spaces.values()
        if found:
            return found[0] if len(found) == 1 or all(each == found[0] for each in found) else None
        return self._wider.find(kind, name, namespace) if self._wider else None
