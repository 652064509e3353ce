apiVersion: v1
kind: Service
metadata:
  name: {{ include "disttrain.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "disttrain.labels" . | nindent 4 }}
  {{- if and .Values.metrics.scrapeAnnotations (not .Values.serviceMonitor.enabled) }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ .Values.metrics.port | quote }}
  {{- end }}
spec:
  selector: {{- include "disttrain.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
