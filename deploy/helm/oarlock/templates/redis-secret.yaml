{{- $redis := .Values.redis }}
{{- if not (or $redis.external.urlSecret $redis.passwordSecret) }}
apiVersion: v1
kind: Secret
{{ include "oarlock.metadata" (list . "redis") }}
data:
  {{- if $redis.external.url }}
  url: {{ b64enc $redis.external.url | quote }}
  {{- else }}
  {{- $stored := lookup "v1" "Secret" .Release.Namespace (printf "%s-redis" (include "oarlock.prefix" .)) }}
  password: {{ dig "data" "password" (randAlphaNum 40 | b64enc) $stored | quote }}
  {{- end }}
{{- end }}
