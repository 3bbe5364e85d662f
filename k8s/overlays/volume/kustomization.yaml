# Bundles from a volume. One that is added or changed there is picked up with no restart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/volume
configMapGenerator:
  - name: whyserve
    namespace: whyserve
    behavior: merge
    literals:
      - WHYSERVE_MODELS=/models
