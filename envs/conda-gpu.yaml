# From the top of the checkout: conda env create --file envs/conda-gpu.yaml (or micromamba create).
# On a login node without a GPU, first set CONDA_OVERRIDE_CUDA to the driver's version, such as 12.9.
name: seqmill-gpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-gpu=2.13.0
  - pip
  - pip:
      # Paths are relative to this file.
      - --constraint constraints.txt
      - --editable ..
