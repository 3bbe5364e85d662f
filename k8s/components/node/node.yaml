# One replica, because all of a series must reach one spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: whyserve-node
  namespace: whyserve
spec:
  serviceName: whyserve-node
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: whyserve
      app.kubernetes.io/component: node
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1034
        runAsGroup: 1034
        fsGroup: 1034
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: whyserve
          image: whyserve-gateway:0.1.0
          workingDir: /home/bentoml/bento/src/service
          command: [python, -m, whyserve, listen]
          args:
            - --url=http://whyserve-gateway:3000
            - --rules=/config/rules.toml
            - --spool=/data/spool
            - --host=0.0.0.0
            - --metrics-port=3000
          env:
            - {name: HOME, value: /tmp}
            - name: WHYSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: whyserve-node, key: api-key}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: http, containerPort: 3000}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          readinessProbe:
            httpGet: {path: /metrics, port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: spool, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: whyserve-node}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
  # This holds patient data: give it an encrypted storage class.
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 12Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: whyserve-node
  namespace: whyserve
spec:
  selector:
    app.kubernetes.io/name: whyserve
    app.kubernetes.io/component: node
  ports:
    - {name: dicom, port: 11112, targetPort: dicom}
