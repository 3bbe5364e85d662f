apiVersion: apps/v1
kind: Deployment
metadata:
  name: whyserve-predictor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: predictor
  template:
    metadata:
      labels:
        app.kubernetes.io/component: predictor
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: predictor
      containers:
        - name: whyserve
          image: whyserve:0.1.0
          command: [bentoml, serve, "service.bento:Predictor"]
          env:
            - {name: OMP_NUM_THREADS, value: "2"} # The libraries would count the node's cores.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: whyserve-predictor
spec:
  selector:
    app.kubernetes.io/component: predictor
  ports:
    - {name: http, port: 3000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: whyserve-predictor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: predictor
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: whyserve-predictor
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: whyserve-predictor}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: whyserve_work} # from monitoring/adapter-values.yaml
        target: {type: AverageValue, averageValue: "16"} # half a batch
  behavior:
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 600 # A GPU node takes minutes to come back.
