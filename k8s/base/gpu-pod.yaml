# What puts a runner on a GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true" # set by NVIDIA's GPU Operator
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: whyserve
          env:
            - {name: WHYSERVE_DEVICE, value: cuda}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64} # where GKE mounts the driver
          resources:
            limits:
              nvidia.com/gpu: 1
