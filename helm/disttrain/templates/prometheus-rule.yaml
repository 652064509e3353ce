{{- if .Values.prometheusRule.enabled }}
{{- $groups := (.Files.Get "rules/disttrain.yaml" | fromYaml).groups }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- if not (has .alert $.Values.prometheusRule.disabledAlerts) }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "disttrain.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "disttrain.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
