"""The manifests in k8s/, run on one machine with no kubelet: from the images, and under a real control plane."""
