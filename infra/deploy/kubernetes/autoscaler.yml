# Needs KEDA, and a Prometheus that scrapes the gateways.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: toolrail-worker
spec:
  scaleTargetRef: {name: toolrail-worker}
  minReplicaCount: 0
  maxReplicaCount: 24  # the toolset's partitions: more workers would have none
  pollingInterval: 5
  cooldownPeriod: 300
  fallback: {failureThreshold: 3, replicas: 2}  # while Prometheus does not answer
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Every gateway reports the same backlog. A missing one is unknown, and keeps a worker.
        # The namespace is Kubernetes' own, or staging's backlog would scale production.
        query: max(toolrail_backlog_calls{namespace="toolrail", toolset="billing"}) or vector(1)
        threshold: "250"  # calls for each worker: half of TOOLRAIL_SLOTS
