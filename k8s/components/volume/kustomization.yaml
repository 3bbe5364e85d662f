# Mounts the claim whyserve-models at /models in all three services.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: whyserve
                volumeMounts:
                  - {name: models, mountPath: /models, readOnly: true}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: whyserve-models, readOnly: true}
