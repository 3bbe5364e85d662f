# whyserve under KServe, as one pod with all three services. Name your own image.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: retina # The model's name, so that the URLs that KServe reports lead to it.
spec:
  predictor:
    containers:
      - name: kserve-container
        image: registry.example/whyserve:0.1.0
        workingDir: /home/bentoml/bento/src
        command: [bentoml, serve, "service.bento:Gateway"]
        args: [--host, 0.0.0.0, --port, "3000"]
        ports:
          - {containerPort: 3000, protocol: TCP}
        env:
          - {name: PROTOCOL, value: v2}
          # For a bundle of your own, add STORAGE_URI, and set this to /mnt/models.
          - {name: WHYSERVE_MODELS, value: retina}
          - {name: WHYSERVE_MEMORY_BYTES, value: "4294967296"} # The rest of the limit is the runners'.
          - {name: OMP_NUM_THREADS, value: "2"}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 3000}
          timeoutSeconds: 3
        resources:
          requests: {cpu: "2", memory: 2Gi}
          limits: {cpu: "2", memory: 8Gi}
