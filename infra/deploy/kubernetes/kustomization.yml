# docs/guides/deploy.md says which secrets these need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolrail  # autoscaler.yml names it too
resources: [prepare.yml, worker.yml, autoscaler.yml, gateway.yml, relay.yml]  # drop the last if nothing enqueues

images:
  - name: toolrail
    newName: registry.example.com/billing-tools  # yours, with the toolset in it
    newTag: "1"

configMapGenerator:
  - name: toolrail
    literals:
      - TOOLSET=billing:billing
      - TOOLRAIL_CREATE=false
      - TOOLRAIL_KAFKA=kafka-1:9093,kafka-2:9093,kafka-3:9093
      - TOOLRAIL_KAFKA_CA_FILE=/etc/toolrail/kafka-ca.pem
      - TOOLRAIL_KAFKA_SASL_MECHANISM=SCRAM-SHA-512
      - FORWARDED_ALLOW_IPS=127.0.0.1  # the addresses of your ingress
