# Bundles from a volume. Name your own folders in WHYSERVE_MODELS.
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
      - WHYSERVE_MODELS=/models/mine
