"""Calorimeter files as other programs write them."""

from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import uproot

LIBRARY_DIRECTORY = Path(__file__).parents[2] / "resources" / "deposits"
EMULATED_TREE, HARDWARE_TREE = "l1CaloTowerEmuTree/L1CaloTowerTree", "l1CaloTowerTree/L1CaloTowerTree"


def draw_random_images(image_count, seed=0):
    """Draw `image_count` images of Poisson noise."""
    return np.random.default_rng(seed).poisson(1.5, (image_count, 18, 14)).astype(np.uint16)


def write_hdf5(path, **datasets):
    """Write the arrays `datasets` to the HDF5 file `path`, and return `path`."""
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def write_ntuple(path, trees, event_ids=None, jets=None):
    """Write an L1Ntuple to `path`, with the event tree's branches `event_ids`, and return `path`.

    `trees` maps a tree's name to its events, each a list of (iet, ieta, iphi). `jets` has each event's (pT, eta) pairs.
    """
    names = ("iet", "ieta", "iphi")
    with uproot.recreate(Path(path)) as file:
        for name, events in trees.items():
            tree = file.mktree(name, dict.fromkeys(names, "var * int16"))
            if events:
                towers = np.array([tower for event in events for tower in event], np.int16).reshape(-1, 3)
                tower_counts = [len(event) for event in events]
                tree.extend(
                    {key: ak.unflatten(towers[:, index].copy(), tower_counts) for index, key in enumerate(names)}
                )
        if event_ids:
            file.mktree("l1EventTree/L1EventTree", {key: values.dtype for key, values in event_ids.items()}).extend(
                event_ids
            )
        if jets:
            branches = {"jetPt": ak.Array([[float(pt) for pt, _ in event] for event in jets])}
            branches["jetEta"] = ak.Array([[float(eta) for _, eta in event] for event in jets])
            file.mktree("l1GeneratorTree/L1GenTree", dict.fromkeys(branches, "var * float32")).extend(branches)
    return path
