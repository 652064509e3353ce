image:
  # Where you pushed the image built from the Dockerfile. Required: no image is published.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the operator's own image. Jobs need no secret for DistTrain.
imagePullSecrets: []

# One operator acts, and the others stand by for its Lease.
replicas: 1

metrics:
  # Serves /metrics and /healthz.
  port: 8080
  # Puts the prometheus.io/* annotations on the metrics Service, unless there is a ServiceMonitor.
  scrapeAnnotations: true
  # How often the operator reads the trainers. Counts are exact at any interval.
  intervalSeconds: 5

# ConfigMaps for Grafana's sidecar.
dashboards:
  enabled: true
  # Defaults to the release's. Set Grafana's if its sidecar looks only there.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# These two need the Prometheus operator. kube-prometheus-stack takes only those labelled `release: ITS-RELEASE`.
serviceMonitor:
  enabled: false
  labels: {}
  # Keeps `namespace` the job's own. The dashboards and alerts rely on that.
  honorLabels: true
  # Defaults to Prometheus's own.
  interval: ""

prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabledAlerts: []

clusterDomain: cluster.local

resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 1Gi

# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Lets whoever holds Kubernetes' view, edit or admin role in a namespace do the same with its jobs.
aggregateToDefaultRoles: true

# These go into the operator's pod as they are.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
