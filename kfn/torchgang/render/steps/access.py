"""Read-only access to the Kubernetes API, from inside the pods."""

from torchgang.render.components import apply_component
from torchgang.render.draft import Draft


def grant_api_access(draft: Draft) -> None:
    if not draft.spec.api_access:
        return
    apply_component(draft, "api-access")
    own = draft.spec.service_account_name
    for manifest in draft.with_role("access") if own else ():
        if manifest["kind"] == "ServiceAccount":
            draft.remove([manifest])
        elif manifest["kind"] == "RoleBinding":
            manifest["metadata"]["name"] = f"{manifest['roleRef']['name']}-{own}"[:253]
            manifest["subjects"] = [{"kind": "ServiceAccount", "name": own}]
