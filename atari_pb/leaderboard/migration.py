"""Saved results of earlier releases, in today's format."""

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.files import Header

_NEW_IN_FORMAT_3 = ("scenarios", "limits.", "teacher.", "record.", "datasets.", "environments.", "report.encoder_luck")


def _own_settings(recipe: Header, shared: Header) -> Header:
    """As far as format 2 shows them."""
    model = {"neck": recipe.get("neck")} | recipe.get("model", {})
    head = {f"model.{key}": model[key] for key in ("neck", "hidden", "latent", "head_std") if key in model}
    return ({} if recipe.get("frozen") else {"frozen": False}) | {k: v for k, v in head.items() if v != shared.get(k)}


def upgraded(result: Header) -> Header:
    for each in result["methods"].values():
        if each.get("step") is not None:  # kept epochs, from before they were a sweep like any other
            each.update(family=each["training"], swept={"epoch": each["step"]})
    if result["format_version"] >= 3:
        return result
    shared = result["protocol"]["settings"]
    methods = {
        name: each
        if name.removeprefix("shipped:") in BUILT_IN
        else each | {"own": _own_settings(each["recipe"], shared)}
        for name, each in result["methods"].items()
    }
    return result | {"protocol": result["protocol"] | {"unrecorded": _NEW_IN_FORMAT_3}, "methods": methods}
