# Two relays of your own database: one sends, and one stands by. Its secret has TOOLRAIL_DATABASE.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolrail-relay
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: toolrail-relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolrail-relay}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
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
        - name: relay
          args: [relay]
          env:
            - {name: TOOLRAIL_METRICS_HOST, value: 0.0.0.0}
            - {name: TOOLRAIL_METRICS_PORT, value: "9100"}
          ports:
            - {name: http, containerPort: 9100}
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-relay}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
