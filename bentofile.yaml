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
  # For labels in other scripts than DejaVu Sans has. Pillow shapes Hindi and Thai only where FriBiDi is installed.
  system_packages:
    - fonts-noto-cjk
    - fonts-noto-core
    - libfribidi0
python:
  lock_packages: false
  requirements_txt: requirements-image.txt
