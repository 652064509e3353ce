{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "disttrain.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "disttrain.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "disttrain.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      honorLabels: {{ .Values.serviceMonitor.honorLabels }}
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . | quote }}
      {{- end }}
{{- end }}
