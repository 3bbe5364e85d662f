# The DICOM node. It needs the Secret whyserve-node; see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - node.yaml
