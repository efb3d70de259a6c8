# Gateways never scale to zero, since the autoscaler reads their metrics. End TLS at your ingress.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolrail-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: toolrail-gateway}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolrail-gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named toolrail-* would set TOOLRAIL_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: ca, secret: {secretName: toolrail-ca}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: gateway
          args: [serve, --host, 0.0.0.0, --port, "8000", --metrics-port, "9100"]
          env:
            - {name: TOOLRAIL_METRICS_HOST, value: 0.0.0.0}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9100}  # asks for no token, so the Service leaves it out
          lifecycle:
            preStop:  # until the ingress has stopped sending requests here
              exec: {command: [sleep, "5"]}
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-gateway}
            - secretRef: {name: toolrail-sealing}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolrail-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolrail-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: toolrail-gateway
spec:
  selector: {app.kubernetes.io/name: toolrail-gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
