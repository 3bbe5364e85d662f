apiVersion: apps/v1
kind: Deployment
metadata:
  name: whyserve-gateway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      containers:
        - name: whyserve
          image: whyserve-gateway:0.1.0
          command: [bentoml, serve, "service.bento:Gateway"]
          env:
            - {name: WHYSERVE_PREDICTOR_URL, value: "http://whyserve-predictor:3000"}
            - {name: WHYSERVE_EXPLAINER_URL, value: "http://whyserve-explainer:3000"}
            # An empty Secret must stop the gateway, not open it.
            - {name: WHYSERVE_REQUIRE_KEYS, value: "true"}
            - name: WHYSERVE_API_KEYS
              valueFrom:
                secretKeyRef: {name: whyserve-keys, key: keys}
            - name: WHYSERVE_MEMORY_BYTES
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
            - {name: OMP_NUM_THREADS, value: "1"} # The libraries would count the node's cores.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 6Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: whyserve-gateway
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: 3000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: whyserve-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: whyserve-gateway
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: whyserve-gateway}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
