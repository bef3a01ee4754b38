import numpy as np
import pytest

from tests.calo.image_files import HARDWARE_TREE, draw_random_images, write_hdf5, write_ntuple
from tymbal.calo.readers import describe_origin, load_images
from tymbal.calo.samples import write_sample
from tymbal.calo.settings import (
    DetectorSettings,
    PileupSettings,
    SampleSettings,
    SplitFiles,
    SplitSizes,
    TeacherSettings,
)
from tymbal.core.errors import InputError
from tymbal.io.splits import SPLITS


def write_and_load_splits(directory, sample, seed=0):
    """Write the splits of `sample` under `directory`, and return their images."""
    outputs = {split: directory / f"out/{split}.h5" for split in SPLITS}
    write_sample(sample, outputs, seed)
    return [load_images(path) for path in outputs.values()]


def write_numbered_images(directory, first_event, event_count):
    """Write images whose counts all equal their event number, and return the path."""
    events = np.arange(first_event, first_event + event_count)
    return str(
        write_hdf5(directory / f"{first_event}.h5", et=np.tile(events[:, None, None], (1, 18, 14)), event=events)
    )


def test_write_sample_splits_every_event_of_files(tmp_path):
    sample = SampleSettings(
        "zerobias", files=(write_numbered_images(tmp_path, 0, 130), write_numbered_images(tmp_path, 130, 70))
    )
    splits = write_and_load_splits(tmp_path, sample)
    assert [len(split) for split in splits] == [100, 20, 80]
    assert sorted(np.concatenate([split.columns["event"] for split in splits])) == list(range(200))
    for split in splits:
        np.testing.assert_array_equal(split.images[:, 0, 0], split.columns["event"])
    assert describe_origin(tmp_path / "out/test.h5") == "0.h5, 130.h5"
    assert not np.array_equal(write_and_load_splits(tmp_path, sample, seed=1)[0].images, splits[0].images)


def test_write_sample_preserves_predefined_splits(tmp_path):
    files = SplitFiles(*((write_numbered_images(tmp_path, first_event, 2),) for first_event in (0, 10, 20)))
    splits = write_and_load_splits(tmp_path, SampleSettings(split_files=files))
    assert [split.columns["event"].tolist() for split in splits] == [[0, 1], [10, 11], [20, 21]]


def test_write_sample_rejects_duplicate_file(tmp_path):
    path = write_numbered_images(tmp_path, 0, 200)
    with pytest.raises(InputError, match="listed twice"):
        write_and_load_splits(tmp_path, SampleSettings(files=(path, f"{tmp_path}/./0.h5")))


def test_write_sample_writes_nothing_for_too_few_events(tmp_path):
    np.save(tmp_path / "few.npy", draw_random_images(2))
    with pytest.raises(InputError, match="2 events are too few"):
        write_and_load_splits(tmp_path, SampleSettings(files=(str(tmp_path / "few.npy"),)))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("settings_class", "values", "message"),
    [
        (SampleSettings, {}, "needs a process"),
        (SampleSettings, {"process": "ttbar"}, "process is 'ttbar'. It must be 'zerobias'"),
        (SplitSizes, {"test": 0}, "test is 0. It must be greater than or equal to 1"),
        (DetectorSettings, {"threshold_gev": (0.5,)}, "at least 7 items"),
        (PileupSettings, {"mean": float("nan")}, "mean is nan"),
        (TeacherSettings, {"learning_rate": 0}, "learning_rate"),
        (TeacherSettings, {"batch_size": 10**9}, "batch_size is 1000000000. It must be less than or equal to 10000"),
    ],
)
def test_settings_reject_invalid_values(settings_class, values, message):
    with pytest.raises(InputError, match=message):
        settings_class(**values)


@pytest.mark.parametrize("is_split", [False, True])
def test_write_sample_rejects_mostly_empty_file(tmp_path, is_split):
    sparse_path = str(write_ntuple(tmp_path / "sparse.root", {HARDWARE_TREE: [[(9, 1, 1)]] * 3 + [[]] * 197}))
    paths = (write_numbered_images(tmp_path, 1, 300), write_numbered_images(tmp_path, 301, 300), sparse_path)
    sample = SampleSettings(split_files=SplitFiles(*zip(paths))) if is_split else SampleSettings(files=paths)
    with pytest.raises(InputError, match=r"sparse\.root: 197 of 200 images are empty"):
        write_and_load_splits(tmp_path, sample)
    assert not list((tmp_path / "out").iterdir())


def test_acceptance_flag_filters_signal_but_not_background(tmp_path):
    path = write_hdf5(tmp_path / "in.h5", et=draw_random_images(200), AcceptanceFlag=np.arange(200) % 2)
    sample = SampleSettings("zerobias", files=(str(path),))
    for is_background, expected_count in ((False, 100), (True, 200)):
        assert sum(map(len, write_and_load_splits(tmp_path, sample.apply_overrides(is_background)))) == expected_count
    assert sample.apply_overrides(False) == SampleSettings(files=sample.files)


def test_write_sample_writes_every_event_to_single_output(tmp_path):
    paths = (write_numbered_images(tmp_path, 0, 130), write_numbered_images(tmp_path, 130, 70))
    write_sample(SampleSettings(files=paths), {"test": tmp_path / "test.h5"}, 0)
    assert load_images(tmp_path / "test.h5").columns["event"].tolist() == list(range(200))
    assert describe_origin(tmp_path / "test.h5") == "0.h5, 130.h5"
