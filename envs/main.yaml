# For --sdm conda. main.post-deploy.sh installs the pins in main.txt.
# Their checksum is here so that new pins make a new environment: 2d4e85c0b68a42f1
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
