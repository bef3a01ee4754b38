"""Images and the teacher

One thread. Each peer is the plain way of doing the same; those that read check nothing and hold the whole file. Our
readers give checked blocks, as the commands take them.

A reader is not twice as fast where both sides wait for the same library: for uproot to parse the description of a
small file, or for zlib. Our checks show on floats, which must all be whole, and as a fraction of a millisecond for each
HDF5 file. The teacher is bound by the arithmetic of torch's convolutions.
"""

import tempfile
from functools import partial
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import torch
import uproot

from benchmarks.harness import DATA, Row, measure_seconds
from tests.calo.image_files import EMULATED_TREE, LIBRARY_DIRECTORY, write_hdf5
from tests.calo.reference_teacher import run_reference_forward
from tymbal.calo import deposits
from tymbal.calo.block import concatenate_blocks
from tymbal.calo.network import Autoencoder
from tymbal.calo.overlay import ImageSimulator, draw_pileup
from tymbal.calo.readers import read_image_files, read_images
from tymbal.calo.response import REGION_RINGS, build_noise_table, build_response_table
from tymbal.calo.settings import SimulationSettings, TeacherSettings
from tymbal.calo.training import train_teacher

BRANCHES = ("iet", "ieta", "iphi")


def measure_row(case, event_count, run_tymbal, peer_name, run_peer, repeats=3):
    """Measure the images a second of `run_tymbal` and of `run_peer`, which each process `event_count` images."""
    return Row(
        case,
        "images/s",
        event_count / measure_seconds(run_tymbal, repeats),
        peer_name,
        event_count / measure_seconds(run_peer, repeats),
    )


def count_events(*paths):
    """Read the files `paths` in validated blocks, and count their events."""
    return sum(len(block) for block in read_image_files(*paths))


def read_towers(file):
    """Read the tower branches of the open ROOT `file`. Real clusters have branches of the same names."""
    tree = file[EMULATED_TREE]
    return tree.get("L1CaloTower", tree).arrays(filter_name=BRANCHES)


def read_ntuple_with_uproot(path):
    """Read the L1Ntuple `path` as flat images, with uproot and NumPy alone."""
    with uproot.open(path) as file:
        towers = read_towers(file)
        if "l1EventTree" in file:
            file["l1EventTree/L1EventTree"].arrays(filter_name=("run", "lumi", "event"), library="np")
    event = np.arange(len(towers)).repeat(ak.num(towers["iet"]).to_numpy())
    iet, ieta, iphi = (ak.flatten(towers[name]).to_numpy() for name in BRANCHES)
    region = event * 252 + ((iphi + 1) % 72 // 4 * 14 + (ieta + 28 - (ieta > 0)) // 4)
    is_central = abs(ieta) <= 28
    return np.bincount(region[is_central], iet[is_central], len(towers) * 252).clip(max=1023).astype(np.uint16)


def measure_ntuple_rows(directory):
    """Measure reading the real L1Ntuple, and a large copy of it in `directory`."""
    real_path, name = DATA / "calo/l1ntuple_2018_run320040.root", "uproot and NumPy"
    if not real_path.exists():
        return
    large_path = directory / "large.root"
    with uproot.open(real_path) as source, uproot.recreate(large_path) as file:
        towers = {branch: ak.concatenate([read_towers(source)[branch]] * 5) for branch in BRANCHES}
        tree = file.mktree(EMULATED_TREE, dict.fromkeys(BRANCHES, "var * int16"))
        for _ in range(40):
            tree.extend(towers)
    for case, path, event_count in (
        ("real, 200 events", real_path, 200),
        ("the same towers 200 times, zlib", large_path, 40_000),
    ):
        np.testing.assert_array_equal(
            concatenate_blocks(read_images(path)).images.ravel(), read_ntuple_with_uproot(path)
        )
        yield measure_row(
            f"L1Ntuple: {case}", event_count, partial(count_events, path), name, partial(read_ntuple_with_uproot, path)
        )


def read_hdf5_with_h5py(*paths):
    """Read each of the files `paths` whole, without validation."""
    for path in paths:
        with h5py.File(path) as file:
            records = file["CaloRegions"][()]
        np.ascontiguousarray(records["et"] if records.dtype.names else records, np.uint16)


def measure_hdf5_rows(directory, images):
    """Measure reading `images` in each HDF5 layout, from files in `directory`."""
    compound = np.zeros(images.shape, [("et", "i2"), ("taubit", "?"), ("egbit", "?")])
    compound["et"] = images
    layouts = {
        "uint16": (images, None),
        "int16, as published": (images.astype(np.int16), None),
        "float32": (images.astype(np.float32), None),
        "compound": (compound, None),
        "gzip in h5py's own chunks": (images, "gzip"),
        "uint16, tenfold": (np.tile(images, (10, 1, 1)), None),
    }
    for layout, (array, compression) in layouts.items():
        path = directory / "images.h5"
        with h5py.File(path, "w") as file:
            file.create_dataset("CaloRegions", data=array, compression=compression, compression_opts=compression and 1)
        case = f"HDF5 {layout}: {len(array):,} events"
        yield measure_row(case, len(array), partial(count_events, path), "h5py", partial(read_hdf5_with_h5py, path))
    paths = [write_hdf5(directory / f"{index}.h5", CaloRegions=images[:100]) for index in range(500)]
    yield measure_row(
        "500 HDF5 files of 100 events",
        50_000,
        partial(count_events, *paths),
        "h5py",
        partial(read_hdf5_with_h5py, *paths),
    )


def create_numpy_overlay(image_count):
    """Create the same overlay of `image_count` images in vectorised NumPy, with rotations but no reflections."""
    settings, rng = SimulationSettings(), np.random.default_rng(0)
    files = [deposits.load_deposits(LIBRARY_DIRECTORY / f"{name}.npz") for name in ("minimum_bias", "hard_qcd")]
    towers, levels, weights = (
        np.concatenate([getattr(file, name) for file in files]) for name in ("towers", "levels", "cross_section_mb")
    )
    layers, regions = np.divmod(np.tile(np.arange(504, dtype=np.int16), len(towers)).repeat(towers.ravel()), 252)
    sizes = towers.sum(axis=(1, 2), dtype=int)
    starts, probabilities = sizes.cumsum() - sizes, weights.astype(float) / weights.sum(dtype=float)
    response, noise = build_response_table(settings.detector), build_noise_table(settings.detector)
    rows = np.ravel_multi_index((layers, REGION_RINGS[regions], levels, 0), response.shape)

    def run_overlay():
        for _ in range(image_count // 1024):
            pileup = draw_pileup(settings.pileup, 1024, rng)
            collisions = rng.choice(len(sizes), pileup.sum(), p=probabilities)
            deposit_counts = sizes[collisions]
            hits = np.arange(deposit_counts.sum()) + (
                starts[collisions] - deposit_counts.cumsum() + deposit_counts
            ).repeat(deposit_counts)
            rotated_regions = (
                regions[hits] + 14 * rng.integers(18, size=len(collisions), dtype=np.int16).repeat(deposit_counts)
            ) % 252
            counts = response.ravel()[rows[hits] + rng.integers(128, size=len(hits), dtype=np.uint8)]
            images = np.bincount(
                (252 * np.arange(1024)).repeat(pileup).repeat(deposit_counts) + rotated_regions, counts, 1024 * 252
            )
            noise_counts = noise[REGION_RINGS, rng.integers(noise.shape[1], size=(1024, 252))]
            (images.reshape(-1, 252) + noise_counts).clip(max=1023).astype(np.uint16)

    return run_overlay


def measure_teacher_rows(images):
    """Measure training and scoring on `images`, against the plain torch layers."""
    settings, network = TeacherSettings(1, len(images)), Autoencoder()
    tensor, optimiser = torch.tensor(images.astype(np.float32)), torch.optim.Adam(network.parameters(), fused=True)

    def train_with_torch():
        for batch in tensor.split(settings.batch_size):
            optimiser.zero_grad()
            (run_reference_forward(network, batch) - batch).square().mean().backward()
            optimiser.step()

    @torch.inference_mode()
    def score_with_torch():
        for batch in tensor.split(128):
            (run_reference_forward(teacher.network, batch) - batch).square().mean(dim=(1, 2)).log()

    def train_with_tymbal():
        return train_teacher(images, images[:128], settings, 0)

    teacher = train_with_tymbal()
    yield measure_row("Teacher training, batch 64", len(images), train_with_tymbal, "plain torch", train_with_torch)
    yield measure_row("Teacher scoring", len(images), lambda: teacher(images), "plain torch", score_with_torch)


def run():
    """Yield the rows of this benchmark."""
    thread_count = torch.get_num_threads()
    image_count = 2**15
    simulator = ImageSimulator(LIBRARY_DIRECTORY, "zerobias", SimulationSettings(), 0)
    images = concatenate_blocks(simulator.generate_images("train", 100_000)).images
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_ntuple_rows(Path(directory))
        yield from measure_hdf5_rows(Path(directory), images)
    yield measure_row(
        "Overlay, ZeroBias",
        image_count,
        lambda: list(simulator.generate_images("train", image_count)),
        "NumPy",
        create_numpy_overlay(image_count),
        2,
    )
    torch.set_num_threads(1)
    try:
        yield from measure_teacher_rows(images[:6400])
    finally:
        torch.set_num_threads(thread_count)
