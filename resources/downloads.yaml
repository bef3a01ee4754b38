# The published data sets. `samples.NAME.dataset` takes a name from `derived` or `opendata`.

# Region images of 2017 from the trigger paper's authors, who state no licence. A blob is the file's hash in the
# commit's tree. Later commits rescale the top pairs, so the commit is pinned.
derived:
  derived-zerobias:
    repository: &repository ligerlac/cicada-hacking
    commit: &commit 35f1db5d0752bf962d3695ad8b8d26960d835e97
    files: {train: data/ZB_train.h5, validation: data/ZB_val.h5, test: data/ZB_test.h5}
    blobs:
      train: be5cbf72a895c664a850c92612ad393d101cdc46
      validation: 3ffbeb4d7b229eab2f98df2c94f3327ae9d23ad7
      test: 4fd4381faf39d50169b8de6d30092f2546eb4e30
    origin: CMS 2017 data (the authors' derived images)
  derived-tt-dileptonic:
    repository: *repository
    commit: *commit
    files: {train: data/tt_lep_train.h5, validation: data/tt_lep_val.h5, test: data/tt_lep_test.h5}
    blobs:
      train: 7064d8a4de0dd8eb7b80cf98690420e7cf4cbb4e
      validation: 40d4eef38b308102066e3b5183dbac6a655dc888
      test: 05a014c75017a6e7d202900cd7e4323bd8bde7ae
    origin: CMS simulation (derived images)
  derived-tt-hadronic:
    repository: *repository
    commit: *commit
    files: {train: data/tt_had_train.h5, validation: data/tt_had_val.h5, test: data/tt_had_test.h5}
    blobs:
      train: 444e023b5c9e792faaaa1d1f091b7d2197faae21
      validation: 8cc2e5612f29a0743bf6a2e8d7f5f7ad1b317244
      test: ff5db1a8b8d876b84acbf789ccd6ce93d0e6281b
    origin: CMS simulation (derived images, which have no semileptonic sample)

# Raw events of 2017 (CC0). The numbers of files and bytes are those of the records' sources at
# cernopendata/opendata.cern.ch@0b93b42, a commit of an unmerged pull request. Each file's name, size and checksum
# come from the portal.
# The default files are 110 GB in all, and have enough background for a cut at 10 kHz.
opendata:
  opendata-zerobias:
    record: 93950
    pull_request: &pull_request https://github.com/cernopendata/opendata.cern.ch/pull/3757
    files: 198
    bytes: 1001031388416
    default_files: 15
    global_tag: 106X_dataRun2_v37
    simulation: false
    origin: CMS 2017 data (record 93950)
  opendata-qcd:
    record: 93951
    pull_request: *pull_request
    files: 33
    bytes: 121758944141
    default_files: 1
    global_tag: 106X_mc2017_realistic_v9
    simulation: true
    origin: CMS simulation (record 93951)
  opendata-neutrino:
    record: 93952
    pull_request: *pull_request
    files: 35
    bytes: 120540028879
    default_files: 1
    global_tag: 106X_mc2017_realistic_v9
    simulation: true
    origin: CMS simulation of pile-up alone, a control (record 93952)
  opendata-tt-dileptonic:
    record: 93953
    pull_request: *pull_request
    files: 33
    bytes: 104160683203
    default_files: 3
    global_tag: 106X_mc2017_realistic_v9
    simulation: true
    origin: CMS simulation (record 93953)
  opendata-tt-hadronic:
    record: 93954
    pull_request: *pull_request
    files: 35
    bytes: 123990409277
    default_files: 3
    global_tag: 106X_mc2017_realistic_v9
    simulation: true
    origin: CMS simulation (record 93954)
  opendata-tt-semileptonic:
    record: 93955
    pull_request: *pull_request
    files: 27
    bytes: 89579949646
    default_files: 2
    global_tag: 106X_mc2017_realistic_v9
    simulation: true
    origin: CMS simulation (record 93955)

# The events of arXiv:2303.05413, under the names that its authors' code reads (FalkonHEP/DQM@1d76fa5). Sizes and
# checksums come from Zenodo.
drift:
  record: 7128223
  files:
    - 6D/reference/RUN000085_events.csv
    - 6D/thresholds/thresholds_75/RUN000086_events.csv
    - 6D/thresholds/thresholds_50/RUN000087_events.csv
    - 6D/thresholds/thresholds_25/RUN000088_events.csv
    - 6D/cathods/cathods_75/RUN000089_events.csv
    - 6D/cathods/cathods_50/RUN000090_events.csv
    - 6D/cathods/cathods_25/RUN000091_events.csv
