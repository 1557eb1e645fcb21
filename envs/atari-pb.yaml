# The rules' environment under --software-deployment-method conda. It holds what the jobs import;
# the package itself is the one that Snakemake loaded.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - ale-py==0.12.1
      - arch==7.2.0
      - charset-normalizer==3.5.3
      - cloudpickle==3.1.3
      - filelock==4.7.0
      - google-crc32c==1.9.1
      - gymnasium==1.4.0
      - h5py==3.16.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - opencv-python-headless==5.1.0.95
      - pandas==2.3.3
      - pillow==13.0.0
      - pydantic==2.14.4
      - pylatexenc==2.11
      - pyyaml==6.0.5
      - requests==2.34.2
      - rliable==1.2.0
      - safetensors==0.8.0
      - scipy==1.17.1
      - tensorboard==2.22.0
      - torch==2.13.0
      - zstandard==0.26.0
