service: "service.bento:Gateway"
name: whyserve
description: "Classifies medical images and says why. Research software, not a medical device."
include:
  - "/service/"
  - "/models/"
exclude:
  - "__pycache__/"
  - "*.checkpoint/"
envs:
  - name: BENTOML_DO_NOT_TRACK
    value: "True"
  - name: ORT_DISABLE_TELEMETRY
    value: "1"
docker:
  python_version: "3.11"
python:
  lock_packages: false
  # BentoML does not read these from pyproject.toml. A test keeps the two lists equal.
  packages:
    - "aiohttp>=3.10,<4"
    - "beautifulsoup4>=4.13,<5"
    - "bentoml>=1.4.40,<1.5"
    - "captum>=0.9,<1"
    - "fastapi>=0.115,<1"
    - "filelock>=3.16"
    - "highdicom>=0.28,<0.29"
    - "huggingface-hub>=0.30"
    - "imagecodecs>=2026.3.6"
    - "jinja2>=3.1,<4"
    - "matplotlib>=3.9,<4"
    - "nibabel>=5.3,<6"
    - "numpy>=2.0,<3"
    - "nvidia-ml-py>=12"
    - "onnx>=1.18,<2"
    - "onnx2fx==0.0.1"
    - "onnxruntime-gpu>=1.31,<2; (sys_platform == 'linux' and platform_machine == 'x86_64') or (sys_platform == 'win32' and platform_machine == 'AMD64')"
    - "onnxruntime>=1.22,<2; (sys_platform != 'linux' or platform_machine != 'x86_64') and (sys_platform != 'win32' or platform_machine != 'AMD64')"
    - "pandas>=2.2"
    - "pillow>=11"
    - "prometheus-client>=0.20,<1"
    - "psutil>=6"
    - "pydantic>=2.12,<3"
    - "pydantic-settings>=2.7,<3"
    - "pydicom>=3.0.2,<4"
    - "pyjpegls>=1.5,<2"
    - "pylibjpeg>=2.1,<3"
    - "pylibjpeg-openjpeg>=2.5,<3"
    - "pynetdicom>=3.0,<4"
    - "python-gdcm>=3.0.25,<4"
    - "python-multipart>=0.0.20,<1"
    - "rich>=13"
    - "safetensors>=0.5,<1"
    - "scikit-image>=0.25,<1"
    - "scikit-learn>=1.6,<2"
    - "scipy>=1.14,<2"
    - "tifffile>=2026.3.3"
    - "torch>=2.13,<2.15"
    - "typer>=0.16,<1"
