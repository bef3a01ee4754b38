# The default study. settings.md lists every key; one that is not here has the default given there.
seed: 0

samples:
  zerobias: {process: zerobias, events: {train: 200000, validation: 100000, test: 400000}}
  tt_dileptonic: {process: tt_dileptonic, events: {train: 30000, validation: 6000, test: 10000}}
  tt_semileptonic: {process: tt_semileptonic, events: {train: 1000, validation: 3000, test: 10000}}
  tt_hadronic: {process: tt_hadronic, events: {train: 1000, validation: 5000, test: 20000}}
  higgs_bb: {process: higgs_bb, events: {train: 1000, validation: 3000, test: 10000}}

trigger:
  background: zerobias
  outliers: [tt_dileptonic]
  signals: [tt_hadronic, tt_semileptonic, higgs_bb]

students:
  lgn: {kind: lgn}
  clgn: {kind: clgn}
  compact: {kind: compact, max_luts: 2000}

baselines:
  # Too large to synthesise in the default study's time.
  qkeras: {library: qkeras, synthesise: false}
  hgq-1e-5: {beta: 1.0e-5}
  hgq-1e-4: {beta: 1.0e-4}
  hgq-mixed: {beta: [3.0e-4, 3.0e-4, 1.0e-5]}
