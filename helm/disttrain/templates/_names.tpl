{{/* Short enough for the longest suffix, "-metrics", in a Service's name. */}}
{{- define "disttrain.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* For objects that have no namespace. Releases that serve different namespaces may have the same name. */}}
{{- define "disttrain.clusterName" -}}
{{- include "disttrain.name" . }}{{ if .Values.namespaces }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "disttrain.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "disttrain.labels" -}}
{{ include "disttrain.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the root and the user's own labels, which win. */}}
{{- define "disttrain.labelsWith" -}}
{{- $labels := include "disttrain.labels" (first .) | fromYaml }}
{{- range $key, $value := last . }}
{{- $_ := set $labels $key (toString $value) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}
