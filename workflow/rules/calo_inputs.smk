# The inputs and settings of each sample's images.
from tymbal.calo.settings import list_library_processes

DEPOSITS = Path(CONFIG.simulation.library or ROOT / "resources/deposits")


def list_sample_sources(name):
    """List the files that the images of the sample `name` come from: the user's, or the library's."""
    sample = SAMPLES[name]
    return sample.paths or [DEPOSITS / f"{process}.npz" for process in list_library_processes(sample.process)]


def serialize_sample(name):
    """Serialise only those settings of the sample `name` that its images depend on."""
    return serialize_settings(SAMPLES[name].apply_overrides(is_background=name == TRIGGER.background))
