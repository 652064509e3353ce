{{- if eq (include "disttrain.crdOwner" .) "this release" }}
{{- $crd := .Files.Get "definitions/crd.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "disttrain.labels" . | fromYaml) }}
{{- /* Deleting the CRD would delete every job. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
{{- end }}
