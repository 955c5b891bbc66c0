# All that building and testing ftrain needs, from conda-forge, for a machine on which you are not root.
#
#     conda env create -f environment.yml    # or mamba, or micromamba
#     conda activate ftrain
#     make test
#     make install PREFIX="$CONDA_PREFIX"
#
# On a cluster, its own MPI usually knows the network better: leave mpich out, and load that one's module.
name: ftrain
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_linux-64
  - gxx_linux-64
  - make
  - mpich
  - onednn >=3 omp_*
  - liblapack
  - libblas
  - yaml
  - jansson
  - libpng
  - libjpeg-turbo
  - libwebp-base
  - libtiff
  - libzip
  - libarchive
  - zlib
  - xxhash
  - libutf8proc
  - pcre2
  - libsentencepiece
  # To fetch stb's headers, which conda-forge lacks
  - curl
  # For the tests
  - cmocka
  - python
