"""What the name of a column, a ROOT object or a file says about a histogram."""

import re
from functools import lru_cache

NO_KEY = -1
"""The run or lumisection number of a histogram that has none."""
DEFAULT_NAME = "histogram"

# Each pattern matches a whole column name, in lower case and without separators.
_PATTERNS_BY_ROLE = {
    "run": r"(from)?run(s|number|num|nr|no|id)?",
    "lumi": r"(from)?(lumi(nosity)?(section|sec|block)|lumi|ls|lb)(s|number|num|nr|no|id)?",
    "name": r"(h|hist|histo|histogram|me|full)?name|me|hist|histogram|path",
    "xbins": r"xbins?",
    "ybins": r"ybins?",
    **{limit: limit for limit in ("xmin", "xmax", "ymin", "ymax")},
    "metadata": (
        r"|y|y(true|pred)|(is)?(good|bad).*|(is)?(anomal(y|ous|ies)|fault[ys]?|outlier)|.*labels?\d*|.*edges|target|"
        r"class|truth|flag|quality|status|golden|certified|n?entries|n?events|total|sum|metype|(me|file|dataset)?id|"
        r"index|fill|time(stamp|s)?|date|luminosity|pileup|weights?|sumw2|variances|errors"
    ),
}
_RUN = re.compile(r"(?<![a-z])(?:run[ _=-]?|r(?=\d{6}))(\d+)", re.IGNORECASE)
_LUMI = re.compile(
    r"(?<![a-z])(?:(?:(?:by )?lumi[ _]?(?:section|block)?|ls|lb)[ _=-]?|l(?=\d{6}))(\d+)(?:-\d+)?", re.IGNORECASE
)
_DQM_DIRECTORIES = ("", "DQMData", "Run summary")


@lru_cache(maxsize=100_000)
def classify_histogram_column(name: str) -> str | None:
    """Return the role of the column `name`: `run`, `lumi`, `name`, `metadata` or a part of the binning, or None."""
    normalised_name = re.sub(r"[\W_]", "", name.casefold())
    return next((role for role, pattern in _PATTERNS_BY_ROLE.items() if re.fullmatch(pattern, normalised_name)), None)


def parse_keys(text: str) -> tuple[int, int]:
    """Return the first run and lumisection number in the path `text`, with `NO_KEY` for one that is absent."""
    run, lumi = (int(match[1][-18:]) if (match := pattern.search(text)) else NO_KEY for pattern in (_RUN, _LUMI))
    return run, lumi


def remove_keys(object_path: str) -> str:
    """Return the name that the ROOT object `object_path` shares with those of other runs and lumisections."""
    parts = (part.strip("_- ") for part in _LUMI.sub("", _RUN.sub("", object_path)).split("/"))
    return "/".join(part for part in parts if part not in _DQM_DIRECTORIES) or DEFAULT_NAME


def remove_serial_numbers(name: str) -> str:
    """Return `name` without numeric directories and trailing numbers, so that `h_1` and `h_2` have one name."""
    return re.sub(r"(?<![^/])\d+/|[\d_ /-]+$", "", name) or DEFAULT_NAME
