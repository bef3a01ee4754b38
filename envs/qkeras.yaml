# qkeras.post-deploy.sh installs the pins in qkeras.txt, since a conda file cannot pass --no-deps to pip.
# Their checksum is here so that new pins make a new environment: 807128af5b891bdc
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
