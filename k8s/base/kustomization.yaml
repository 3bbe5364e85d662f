apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: whyserve
labels:
  - pairs:
      app.kubernetes.io/name: whyserve
    includeSelectors: true
resources:
  - namespace.yaml
  - gateway.yaml
  - predictor.yaml
  - explainer.yaml
  - network-policy.yaml
configMapGenerator:
  - name: whyserve
    literals:
      - WHYSERVE_MODELS=digits,retina,brain
      - BENTOML_DO_NOT_TRACK=True
      - ORT_DISABLE_TELEMETRY=1
      # The root file system is read-only, so everything that a library may write goes to /tmp.
      - HOME=/tmp
      - BENTOML_HOME=/tmp/bentoml
      - PYTHONDONTWRITEBYTECODE=1
patches:
  - path: every-pod.yaml
    target:
      kind: Deployment
  - path: gpu-pod.yaml
    target:
      kind: Deployment
      name: whyserve-(predictor|explainer)
