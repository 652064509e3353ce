{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "disttrain.name" $ }}-dashboard-{{ base $path | trimPrefix "disttrain-" | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "disttrain.labelsWith" (list $ $.Values.dashboards.labels) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
