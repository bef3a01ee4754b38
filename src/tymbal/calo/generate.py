"""Run Pythia 8 for one process of the library: `python -m tymbal.calo.generate PROCESS EVENTS SEED OUTPUT`.

This runs in Pythia's own environment, whose only other package is NumPy.
"""

import os
import sys
from importlib.util import find_spec
from typing import Any

import numpy as np

from tymbal.calo.deposits import Deposits, compute_deposits, save_deposits
from tymbal.core.errors import TymbalError
from tymbal.core.progress import configure_logging, track_progress
from tymbal.core.seeds import derive_seed

# Minimum bias ends, and hard QCD starts, at this pT-hat, so that the two add up to the inelastic cross-section.
_MIN_HARD_PT_GEV = 15.0
_COMMON_CARD = ("Beams:eCM = 13000", "ParticleDecays:limitTau0 = on", "Print:quiet = on", "Random:setSeed = on")
_TOP_PAIR_CARD = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on", "6:m0 = 172.5", "24:onMode = off")
PROCESS_CARDS = {
    "minimum_bias": ("SoftQCD:inelastic = on",),
    # The bias spreads events about evenly in log pT-hat, which oversamples the rare jets that set a trigger cut.
    "hard_qcd": (
        "HardQCD:all = on",
        f"PhaseSpace:pTHatMin = {_MIN_HARD_PT_GEV}",
        "PhaseSpace:bias2Selection = on",
        "PhaseSpace:bias2SelectionPow = 4",
    ),
    "tt_dileptonic": (*_TOP_PAIR_CARD, "24:onIfAny = 11 13 15"),
    "tt_semileptonic": (*_TOP_PAIR_CARD, "24:onPosIfAny = 11 13 15", "24:onNegIfAny = 1 2 3 4 5"),
    "tt_hadronic": (*_TOP_PAIR_CARD, "24:onIfAny = 1 2 3 4 5"),
    "higgs_bb": ("HiggsSM:gg2H = on", "25:onMode = off", "25:onIfMatch = 5 5"),
}
_NON_SHOWERING_PDG_IDS = (12, 13, 14, 16)
_ELECTROMAGNETIC_PDG_IDS = (11, 22)
_NON_DIFFRACTIVE_CODE = 101
_MAX_PYTHIA_SEED = 900_000_000


def _initialise_pythia(process: str, seed: int) -> tuple[Any, Any]:
    """Return a Pythia generator of `process`, and an anti-kT jet finder."""
    import pythia8

    pythia = pythia8.Pythia(f"{sys.prefix}/share/Pythia8/xmldoc", False)
    settings_lines = (
        *_COMMON_CARD,
        *PROCESS_CARDS[process],
        f"Random:seed = {1 + derive_seed(seed, process) % _MAX_PYTHIA_SEED}",
    )
    if not (all(pythia.readString(line) for line in settings_lines) and pythia.init()):
        raise TymbalError(f"Pythia rejects the settings of {process}. Use the version in envs/pythia.yaml.")
    return pythia, pythia8.SlowJet(-1, 0.4, 30.0, 5.0)


def generate_deposits(process: str, event_count: int, seed: int) -> Deposits:
    """Generate `event_count` proton collisions of `process` at 13 TeV, with Pythia's default (Monash) tune."""
    pythia, jet_finder = _initialise_pythia(process, seed)
    events = []
    for _ in track_progress(range(event_count), process):
        while True:
            if pythia.next():
                event_info = pythia.infoPython()
                if event_info.code() != _NON_DIFFRACTIVE_CODE or event_info.pTHat() < _MIN_HARD_PT_GEV:
                    break
        particles = np.array(
            [
                (particle.idAbs(), particle.pT(), particle.eta(), particle.phi(), particle.charge())
                for particle in pythia.event
                if particle.isFinal()
            ]
        )
        pdg_ids, pt_gev, eta, phi, charge = particles[~np.isin(particles[:, 0], _NON_SHOWERING_PDG_IDS)].T
        is_hadron = ~np.isin(pdg_ids, _ELECTROMAGNETIC_PDG_IDS)
        jet_finder.analyze(pythia.event)
        is_accepted = any(abs(jet_finder.p(jet_index).eta()) < 2.4 for jet_index in range(jet_finder.sizeJet()))
        events.append((*compute_deposits(pt_gev, eta, phi, charge, is_hadron), event_info.weight(), is_accepted))
    towers, levels, weights, acceptance_flags = zip(*events, strict=True)
    cross_section_mb = np.array(weights) * event_info.sigmaGen() / event_info.weightSum()
    return Deposits(
        np.array(towers), np.concatenate(levels), cross_section_mb.astype(np.float32), np.array(acceptance_flags)
    )


if __name__ == "__main__":
    if not find_spec("pythia8"):
        sys.exit("error: Pythia is not installed. Run with --sdm conda, which builds envs/pythia.yaml.")
    configure_logging()
    save_deposits(sys.argv[4], generate_deposits(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
    # Pythia can hang while the interpreter shuts down.
    os._exit(0)
