# conda env create -f environment.yml && conda activate gar && make reproduce SETUP=no
# pyproject.toml lists the dependencies, and constraints.txt pins them.
name: gar
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
