# What the three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add WHYSERVE_* variables of its own, one set for each Service.
      enableServiceLinks: false
      # Python is then not process 1, which would lose a SIGTERM in its first moments.
      shareProcessNamespace: true
      # The pause before SIGTERM, plus WHYSERVE_TIMEOUT. A pod leaves as soon as its last request has ended.
      terminationGracePeriodSeconds: 620
      securityContext:
        runAsNonRoot: true
        runAsUser: 1034 # the user of a Bento's image
        runAsGroup: 1034
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: whyserve
          workingDir: /home/bentoml/bento/src
          args: [--host, 0.0.0.0, --port, "3000"]
          ports:
            - {name: http, containerPort: 3000}
          envFrom:
            - configMapRef: {name: whyserve}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # A runner answers nothing until its models are loaded and warm.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 100
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          # A minute: BentoML's supervisor gets the first chance to replace a dead worker.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # New connections still arrive until every node has dropped this pod's address.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
