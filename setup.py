import re
from pathlib import Path

from setuptools import find_packages, setup

here = Path(__file__).parent
version = re.search(r'__version__ = "(.+)"', (here / "skecog/__init__.py").read_text())[1]

io = ["edfio>=0.4.10", "mne>=1.13", "neo>=0.14", "openpyxl>=3.1", "pymatreader>=1.0"]
nwb = [*io, "pynwb>=3.1.2"]
diffusion = ["diffusers>=0.32"]
cluster = ["dask[array,distributed]>=2025.5"]
writers = ["eeglabio", "pybv"]  # tests and examples write the files that they read
peers = ["himalaya", "mne-bids", "pyriemann", "rsatoolbox>=1", "scikit-image"]
benchmarks = [*nwb, *diffusion, *peers, "rdata"]
test = [*benchmarks, *cluster, *writers, "hypothesis", "pytest", "pytest-xdist"]
doc = [*io, *writers, "mne-bids", "numpydoc", "pydata-sphinx-theme", "sphinx", "sphinx-gallery"]

setup(
    name="skecog",
    version=version,
    description="Relate images to ECoG, sEEG and EEG with scikit-learn pipelines",
    long_description=(here / "README.rst").read_text(encoding="utf-8"),
    long_description_content_type="text/x-rst",
    license="BSD-3-Clause",
    packages=find_packages(include=["skecog", "skecog.*"]),
    package_data={"": ["*.pyi", "py.typed", "templates/*.html"]},
    python_requires=">=3.11",
    install_requires=[
        "array-api-compat>=1.12",
        "charset-normalizer>=3.3",
        "h5netcdf>=1.6.1",
        "h5py>=3.11",
        "jinja2>=3.1",
        "joblib>=1.4",
        "lazy-loader>=0.4",
        "matplotlib>=3.10",
        "natsort>=8.4",
        "numpy>=2.1",
        "pandas>=2.2.2",
        "pillow>=11",
        "platformdirs>=4.1",
        "pooch>=1.8",
        "psutil>=6",
        "safetensors>=0.4.3",
        "scikit-learn>=1.6.1",
        "scipy>=1.14.1",
        "skorch>=1.2",
        "threadpoolctl>=3.5",
        "timm>=1.0.32",
        "torch>=2.6",
        "torchvision>=0.21",
        "tqdm>=4.66",
        "xarray>=2025.10.1",
    ],
    extras_require={
        "io": io,
        "nwb": nwb,
        "diffusion": diffusion,
        "cluster": cluster,
        "benchmarks": benchmarks,
        "test": test,
        "doc": doc,
        "dev": [*test, *doc, "build", "import-linter", "mypy", "ruff"],
    },
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering",
        "Typing :: Typed",
    ],
)
