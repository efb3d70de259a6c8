# The only pod with the right to create topics and tables. Run it for each release.
apiVersion: batch/v1
kind: Job
metadata:
  name: toolrail-prepare
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named toolrail-* would set TOOLRAIL_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: ca, secret: {secretName: toolrail-ca}}
        - {name: tmp, emptyDir: {}}
      initContainers:
        - name: provision
          args: [provision, $(TOOLSET), --replication, "3"]
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-owner}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
        - name: migrate
          args: [migrate]
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-owner}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
      containers:
        - name: doctor
          args: [doctor]
          image: toolrail
          envFrom:
            - configMapRef: {name: toolrail}
            - secretRef: {name: toolrail-owner}
            - secretRef: {name: toolrail-sealing}
          volumeMounts:
            - {name: ca, mountPath: /etc/toolrail, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
