{{/*
Under `--reuse-values`, Helm takes the defaults from the chart that is being replaced. So a template that reads
a value which an earlier release lacked must do without it, or repeat its default.
*/}}

{{- define "disttrain.replicas" -}}
{{- .Values.replicas | default 2 }}
{{- end }}

{{/* The JSON for --gpu-defaults, or nothing. */}}
{{- define "disttrain.gpuDefaults" -}}
{{- $given := dict }}
{{- range $key, $value := .Values.gpu }}
{{- if $value }}
{{- $_ := set $given $key $value }}
{{- end }}
{{- end }}
{{- /* The kubelet would expand `$(NAME)` and `$$` in the operator's arguments. */}}
{{- with $given }}{{ toJson . | replace "$" "\\u0024" }}{{ end }}
{{- end }}
