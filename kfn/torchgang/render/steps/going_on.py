"""What an experiment takes from another, and what the launcher needs to tell that its own definition has changed."""

from torchgang.render.draft import Draft
from torchgang_runtime import contract


def set_going_on(draft: Draft) -> None:
    images = sorted({part.container.get("image", "") for part in draft.parts})
    variables = {
        contract.INIT_FROM: _first_weights(draft),
        contract.REOPEN: "true" if draft.spec.reopen or draft.request.continued is not None else None,
        contract.CODE_DIGEST: draft.code_digest if draft.ships_source else None,
        contract.IMAGES: " ".join(images) if len(images) > 1 else None,
    }
    for part in draft.parts:
        for name, value in variables.items():
            if value:
                part.set_env(name, value)


def _first_weights(draft: Draft) -> str | None:
    source, finished = draft.spec.init_from, draft.request.finished
    if source and "/" not in source and finished is None:
        message = "Only `submit`, `run` and `local` can look up a run's newest experiment."
        draft.refuse("initFrom", message, f"Write RUN/EXPERIMENT. `torchgang compare {source}` lists the experiments.")
    return f"{source}/{finished[source]}" if source and finished and source in finished else source
