"""Tables in ROOT files: the scalar branches of a TTree, or the scalar fields of an RNTuple."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import awkward as ak
import polars as pl
import uproot

from tymbal.core.errors import require
from tymbal.io.formats.selection import NOT_SCALAR, check_value_count, choose_columns
from tymbal.io.frames import create_series, format_names
from tymbal.io.jagged import JaggedColumn, parse_jagged_columns
from tymbal.io.root import open_root

_JAGGED = "is jagged: its length varies by event, so name an element as NAME[0], or the length as len(NAME)"


def _list_leaves(branch: Any) -> tuple[str, ...]:
    """List the leaves of `branch` if it is a leaf list, such as `x/D:y/I`."""
    # Counting leaves first spares most branches their interpretation, which is slow to find.
    is_leaf_list = len(branch.member("fLeaves")) > 1 and type(branch.interpretation) is uproot.AsDtype
    return branch.interpretation.to_dtype.base.names or () if is_leaf_list else ()


def _explain_unreadable_branch(branch: Any, leaf: str | None) -> str | None:
    """Return why `branch`, or its `leaf`, is no column, or None if it is one."""
    if branch.num_entries != branch.tree.num_entries:
        return "does not have one entry per event"
    interpretation = branch.interpretation
    if isinstance(interpretation, uproot.AsStrings):
        return None
    if type(interpretation) in (uproot.AsDtype, uproot.AsDouble32, uproot.AsFloat16):
        dtype = interpretation.to_dtype
        shape = dtype.shape + (dtype.base[leaf].shape if leaf else ())
        return None if shape in ((), (1,)) and (leaf or not dtype.base.names) else NOT_SCALAR
    return _JAGGED if isinstance(interpretation, uproot.AsJagged) else NOT_SCALAR


def _read_jagged_column(path: Path, name: str, column: JaggedColumn, branch: Any) -> pl.Series:
    """Read `column` of the TTree or RNTuple `branch` as the series `name`. An element that an event lacks is null."""
    lists = branch.array(library="ak")
    require(
        lists.ndim == 2 and not lists.fields,
        f"{path}: column '{column.name}' holds no lists, so '{name}' is undefined. Choose other columns.",
    )
    values = ak.num(lists) if column.index is None else ak.firsts(lists[:, column.index :])
    if _is_string(values.type.content.content if column.index is not None else values.type.content):
        return pl.Series(name, values.to_list(), pl.String)
    return create_series(name, ak.to_numpy(values))


def _read_tree(path: Path, tree: Any, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all scalar ones) of the TTree `tree` in the file `path`."""
    sources = {
        f"{key}/{leaf}" if leaf else key: (branch, leaf)
        for key, branch in tree.iteritems()
        for leaf in _list_leaves(branch) or (None,)
    }
    # As in ROOT, a member of an object or a leaf list has its own name, unless another has that name too.
    short_names = {key: key.rpartition("/")[2] for key in sources}
    name_counts = Counter(short_names.values())
    sources = {name if name_counts[name] == 1 else key: sources[key] for key, name in short_names.items()}

    jagged = parse_jagged_columns(path, sources, columns)
    names = choose_columns(
        path,
        [*sources, *jagged],
        columns,
        lambda name: None if name in jagged else _explain_unreadable_branch(*sources[name]),
    )
    check_value_count(path, [(tree.num_entries, len(names))])
    leaf_lists: dict[int, Any] = {}
    series = []
    for name in names:
        if name in jagged:
            series.append(_read_jagged_column(path, name, jagged[name], sources[jagged[name].name][0]))
            continue
        branch, leaf = sources[name]
        if leaf and id(branch) not in leaf_lists:
            leaf_lists[id(branch)] = branch.array(library="np")
        values = leaf_lists[id(branch)][leaf] if leaf else branch.array(library="np")
        series.append(create_series(name, values.reshape(-1)))
    return pl.DataFrame(series)


def _get_value_type(field: Any) -> Any:
    """Return the Awkward type of one entry of the RNTuple `field`, without its optionality."""
    value_type = field.array(entry_stop=0).type.content
    return value_type.content if isinstance(value_type, ak.types.OptionType) else value_type


def _is_string(value_type: Any) -> bool:
    """Return whether the Awkward type `value_type` is a string."""
    return bool(value_type.parameter("__array__") == "string")


def _explain_unreadable_field(field: Any) -> str | None:
    """Return why the RNTuple `field` is no column, or None if it is one."""
    try:
        value_type = _get_value_type(field)
    except NotImplementedError:
        return "has a type that uproot cannot read"
    if isinstance(value_type, ak.types.NumpyType) or _is_string(value_type):
        return None
    return _JAGGED if isinstance(value_type, ak.types.ListType) else NOT_SCALAR


def _read_field(name: str, field: Any) -> pl.Series:
    """Read the scalar RNTuple `field` as the series `name`. An empty optional becomes null."""
    values = field.array()
    if _is_string(_get_value_type(field)):
        return pl.Series(name, values.to_list(), pl.String)
    return create_series(name, ak.to_numpy(values))


def _read_rntuple(path: Path, rntuple: Any, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all scalar ones) of `rntuple` in the file `path`."""
    fields = dict(rntuple.iteritems())
    jagged = parse_jagged_columns(path, fields, columns)
    names = choose_columns(
        path,
        [*fields, *jagged],
        columns,
        lambda name: None if name in jagged else _explain_unreadable_field(fields[name]),
    )
    check_value_count(path, [(rntuple.num_entries, len(names))])
    return pl.DataFrame(
        [
            _read_jagged_column(path, name, jagged[name], fields[jagged[name].name])
            if name in jagged
            else _read_field(name, fields[name])
            for name in names
        ]
    )


def read_frame(path: Path, object_name: str, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all) of the tree or RNTuple `object_name`, or the only one, in the ROOT file `path`."""
    with open_root(path) as file:
        trees = list(dict.fromkeys(file.keys(filter_classname=["TTree", "TNtuple*", "*RNTuple"], cycle=False)))
        require(trees, f"{path}: holds no tree or RNTuple. Name a file with one entry per event.")
        require(
            object_name in trees if object_name else len(trees) == 1,
            f"{path}: holds the trees {format_names(trees)}. Name one, as {path.name}:{trees[0]}.",
        )
        tree = file[object_name or trees[0]]
        read = _read_tree if isinstance(tree, uproot.TTree) else _read_rntuple
        return read(path, tree, columns)
