# `kubectl apply -k k8s` deploys the base, with the runners on GPU nodes. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
