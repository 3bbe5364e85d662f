# The runners check no key, so only the gateway and Prometheus may reach them. They call nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whyserve-runners
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: whyserve
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [predictor, explainer]}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
      ports:
        - {port: 3000}
    - from:
        # By expressions, because kustomize adds this app's name to every matchLabels.
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [monitoring]}
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus]}
      ports:
        - {port: 3000}
