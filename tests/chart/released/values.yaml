image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
metrics:
  port: 8080
  scrapeAnnotations: true
  intervalSeconds: 5
dashboards:
  enabled: true
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
serviceMonitor:
  enabled: false
  labels: {}
  honorLabels: true
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
  disabledAlerts: []
clusterDomain: cluster.local
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 1Gi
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
aggregateToDefaultRoles: true
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
