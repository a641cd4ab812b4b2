# From the top of the checkout: conda env create --file envs/conda-cpu.yaml (or micromamba create).
name: seqmill-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - pip
  - pip:
      # Paths are relative to this file.
      - --constraint constraints.txt
      - --editable ..
