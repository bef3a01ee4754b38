"""Plot styles that distinguish models: by colour, and by group when there are more models than colours."""

import re
from collections.abc import Iterable
from typing import Any

REFERENCE_STYLES: dict[str, dict[str, Any]] = {
    "teacher": {"color": "black", "linewidth": 2.2},
    "total-et": {"color": "0.5", "linestyle": "--"},
    "highest-region": {"color": "0.5", "linestyle": ":"},
}
"""Line styles of the reference models, which are drawn with every group."""
# Petroff's colours (arXiv:2107.02270), which remain distinguishable with colour blindness.
_COLOURS = ["#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#92dadd", "#a96b59", "#e76300", "#b9ac70", "#717581"]
_MARKERS = "os^DvP*X"
_FAMILY_BY_PREFIX = {"hgq-tables": "hgq-tables", "hgq": "hgq", "qkeras": "qkeras", "c?lgn": "lgn", "compact": "compact"}


def get_model_family(model: str) -> str | None:
    """Return the family that the prefix of the name `model` indicates, or None."""
    return next((family for prefix, family in _FAMILY_BY_PREFIX.items() if re.match(prefix, model)), None)


def group_models(models: Iterable[str]) -> list[list[str]]:
    """Group `models`, except the reference models. If they outnumber the colours, group them by family."""
    model_names = [model for model in dict.fromkeys(models) if model not in REFERENCE_STYLES]
    if len(model_names) <= len(_COLOURS):
        return [model_names]
    models_by_family: dict[str | None, list[str]] = {}
    for name in model_names:
        family = get_model_family(name)
        models_by_family.setdefault("hgq" if family == "qkeras" else family, []).append(name)
    group_size = len(_COLOURS)
    return [
        family_models[start : start + group_size]
        for family_models in models_by_family.values()
        for start in range(0, len(family_models), group_size)
    ]


def assign_marker_styles(models: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Map each of `models` to matplotlib keywords: a colour that is unique in its group, and the group's marker."""
    return {
        model: {"color": colour, "marker": _MARKERS[group_index % len(_MARKERS)]}
        for group_index, group in enumerate(group_models(models))
        for model, colour in zip(group, _COLOURS, strict=False)
    }


def assign_line_styles(models: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Map each of `models` to matplotlib line keywords that are unique in its group."""
    colours = {model: {"color": style["color"]} for model, style in assign_marker_styles(models).items()}
    return {model: {"linewidth": 1.5} | style for model, style in (colours | REFERENCE_STYLES).items()}
