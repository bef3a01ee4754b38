# As `paper`, with images made from CMS Open Data by CMSSW. `downloads.raw_files` sets the files of each record.
preset: paper

# The paper's statistics take all files of these four records.
samples:
  zerobias: {dataset: opendata-zerobias}
  tt_dileptonic: {dataset: opendata-tt-dileptonic}
  tt_semileptonic: {dataset: opendata-tt-semileptonic}
  tt_hadronic: {dataset: opendata-tt-hadronic}
  # These two are not in the paper, and are only tested on.
  qcd: {dataset: opendata-qcd}
  # Pile-up alone has no generated jet. Its AUC would be 0.5 if the simulation matched the data.
  neutrino_control: {dataset: opendata-neutrino, accepted_only: false}

trigger:
  signals: [tt_hadronic, tt_semileptonic, qcd, neutrino_control]
