# The values of Weir's Helm chart. docs/reference/helm-chart.md has examples and limits.
# You must set image.repository, kafka.brokers, and redis.url or redis.existingSecret.

image:
  # No image of Weir is published. Build the repository's Dockerfile, push it, and name it here.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each pod must be large enough for all the work.
replicas: 2

kafka:
  # The bootstrap servers, separated by commas. Client properties go under [kafka] in `config`.
  brokers: ""

redis:
  # A URL without a password, such as rediss://weir@redis:6379. `config` may have redis_password.
  url: ""
  # Or a Secret that holds the whole URL under `key`.
  existingSecret: ""
  key: redis-url

# The start of every topic, group, transactional id and Redis key.
prefix: weir

# The text of weir.toml, as in --set-file config=weir.toml. It goes into a ConfigMap, so give each
# password as a file from `secrets`. The chart appends [memory], [access.tls] and the tokens.
config: ""

# Further files beside weir.toml, by name, as in --set-file 'configFiles.billing\.toml=billing.toml'.
# `config` takes them in with include = ["*.toml"].
configFiles: {}

# Existing Secrets to mount, by folder under /run/secrets. With `kafka: my-user`, the config can say
# sasl.password = { file = "/run/secrets/kafka/password" }.
secrets: {}

tokens:
  # A Secret with one key for each of `entries`. Without it, the chart generates the tokens and
  # keeps them across upgrades. Set it if you deploy with Argo CD or `helm template`, which cannot
  # read the earlier tokens and would replace them each time.
  existingSecret: ""
  # The tokens of the HTTP API, by their key in the Secret. Besides its role, an entry may have the
  # name, event_types and senders of an [[access.token]]. The name defaults to the key.
  entries:
    operator: {role: operator}
    viewer: {role: viewer}

tls:
  # A Secret with tls.crt and tls.key, such as cert-manager's. It makes the port speak only HTTPS.
  # The certificate must name the Service in full, as in weir.NAMESPACE.svc.cluster.local.
  existingSecret: ""
  # Where Prometheus and KEDA find the certificate's authority. The Secret defaults to the one
  # above. Set the key to "" if they trust the authority already.
  caSecret: ""
  caKey: ca.crt

# The memory limit also becomes Weir's memory.limit. A CPU limit would delay a pause behind a
# backlog of metrics.
resources:
  requests: {cpu: 250m}
  limits: {memory: 1Gi}

serviceAccount:
  create: true
  # The default is the name of the Deployment.
  name: ""
  # For MSK IAM on EKS, set eks.amazonaws.com/role-arn.
  annotations: {}

service:
  type: ClusterIP
  port: 8470
  annotations: {}
clusterDomain: cluster.local
# Use "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need Prometheus Operator. `labels` must match the selectors of your Prometheus.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The entry of `tokens` with which Prometheus scrapes.
  token: viewer
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, with the label that Grafana's sidecar looks for.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

keda:
  # The entry of `tokens` with which KEDA asks Weir how many pods a service needs.
  token: viewer
  # Each service needs an [[autoscale]] in `config`, which the chart does not check.
  scaledObjects: []
  # - service: orders       # its name in Weir
  #   workload: orders      # the default is the service's name
  #   kind: Deployment      # the default; or StatefulSet
  #   namespace: shop       # the default is Weir's
  #   minReplicas: 1        # the default
  #   maxReplicas: 12

# The user is that of the Dockerfile. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# These go into the pods as they are.
podLabels: {}
podAnnotations: {}
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
