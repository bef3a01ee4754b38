# hgq.post-deploy.sh installs the pins in hgq.txt, since a conda file cannot pass --no-deps to pip.
# Their checksum is here so that new pins make a new environment: 7adfe49c76a9df22
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
