# How a rule runs in the environment of QKeras or of HGQ.
from snakemake.settings.types import DeploymentMethod

QNN_LIBRARIES = ["qkeras", "hgq"]
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method


def get_qnn_conda_file(library):
    """Return the conda file of the environment of `library`."""
    return str(ROOT / f"envs/{library}.yaml")


def get_qnn_pins(library):
    """Return the input that has the environment of `library` built, and reruns a job when its pins change."""
    # Not `ancient`: Snakemake would leave out every job that waits for an environment that must be rebuilt.
    return [ROOT / f"envs/{library}.txt" if USES_CONDA else f".envs/{library}/pins.txt"]


def build_qnn_command(library):
    """Build the shell command `python -m tymbal.qnn` for the environment of `library`."""
    python = "python" if USES_CONDA else f".envs/{library}/bin/python"
    return f"{build_python_command(python)} -P -m tymbal.qnn"
