channels:
  - conda-forge
dependencies:
  - python=3.14
  - pythia8=8.312
  - numpy=2.5.4
