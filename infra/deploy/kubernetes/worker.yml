# One toolset's workers. The autoscaler sets their number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolrail-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: toolrail-worker}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolrail-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      terminationGracePeriodSeconds: 30  # 5 s more than TOOLRAIL_DRAIN_SECONDS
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
        - name: worker
          args: [worker, $(TOOLSET)]
          env:
            - {name: TOOLRAIL_METRICS_HOST, value: 0.0.0.0}
            - {name: TOOLRAIL_METRICS_PORT, value: "9100"}
          ports:
            - {name: http, containerPort: 9100}
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-worker}
            - secretRef: {name: toolrail-sealing}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 512Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6  # a worker that is stuck ends itself sooner, and logs why
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolrail-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolrail-worker}
