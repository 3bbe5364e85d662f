apiVersion: apps/v1
kind: Deployment
metadata:
  name: whyserve-explainer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: explainer
  template:
    metadata:
      labels:
        app.kubernetes.io/component: explainer
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: explainer
      containers:
        - name: whyserve
          image: whyserve:0.1.0
          command: [bentoml, serve, "service.bento:Explainer"]
          env:
            - {name: OMP_NUM_THREADS, value: "4"} # The libraries would count the node's cores.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: whyserve-explainer
spec:
  selector:
    app.kubernetes.io/component: explainer
  ports:
    - {name: http, port: 3000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: whyserve-explainer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: explainer
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: whyserve-explainer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: whyserve-explainer}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: whyserve_work} # from monitoring/adapter-values.yaml
        target: {type: AverageValue, averageValue: 1500m} # one running, and another waiting half the time
    - type: Pods
      pods:
        metric: {name: whyserve_work_seconds} # their estimated time, so that a few long ones count too
        target: {type: AverageValue, averageValue: "20"}
  behavior:
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 600 # A GPU node takes minutes to come back.
