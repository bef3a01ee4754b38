"""Simulate and reconstruct the campaign's runs, or read its event files."""

from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.io.tables import write_table
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.experiments.dqm_events import build_campaign_events
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
study, simulation = parse_settings(DqmStudy, params.settings), parse_settings(ChamberSimulation, params.simulation)
events = build_campaign_events(study, simulation, parse_settings(Reconstruction, params.reconstruction), params.seed)
write_table(events, snakemake.output[0])
