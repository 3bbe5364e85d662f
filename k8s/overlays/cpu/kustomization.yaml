# For a cluster with no GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target:
      kind: Deployment
      name: whyserve-(predictor|explainer)
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            nodeSelector: null
            tolerations: null
            containers:
              - name: whyserve
                env:
                  - {name: WHYSERVE_DEVICE, value: cpu}
                  - {name: LD_LIBRARY_PATH, $patch: delete}
                resources:
                  limits:
                    nvidia.com/gpu: null
