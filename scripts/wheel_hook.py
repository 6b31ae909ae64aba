"""Puts the manifests and the trainer into the wheel, so that the repository needs no second copy of them."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DIRECTORIES: tuple[str, ...] = ("base", "components", "finalize", "helm", "images", "overlays", "schema", "trainer")
DIRECTORIES += ("examples/bandwidth",)  # `doctor --train` measures with its code


class BundleHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install reads the checkout itself.
        if version != "editable":
            build_data["force_include"] |= {directory: f"torchgang/bundled/{directory}" for directory in DIRECTORIES}
