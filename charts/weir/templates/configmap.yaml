{{- /* Weir's config file. The user's text comes first, so the line numbers in Weir's errors are the user's own. */ -}}
{{- define "weir.config" -}}
{{ .Values.config }}

# The Helm chart adds the rest from its values.
[memory]
limit = {{ toJson .Values.resources.limits.memory }}
{{- if .Values.tls.existingSecret }}

[access.tls]
certificate = "/etc/weir/tls/tls.crt"
key = "/etc/weir/tls/tls.key"
{{- end }}
{{- range $key, $entry := .Values.tokens.entries }}

[[access.token]]
{{- range $field, $value := merge (dict) $entry (dict "name" $key) }}
{{ $field }} = {{ toJson $value }}
{{- end }}
secret = { file = "/etc/weir/tokens/{{ $key }}" }
{{- end }}
{{ end -}}

apiVersion: v1
kind: ConfigMap
{{ include "weir.metadata" (dict "root" .) }}
data: {{- merge (dict "weir.toml" (include "weir.config" .)) .Values.configFiles | toYaml | nindent 2 }}
