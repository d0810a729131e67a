{{- $worker := .Values.worker }}
{{- $args := list "worker" "--metrics=0.0.0.0:8080" (print "--processes=" $worker.processes) (print "--threads=" $worker.threads) }}
{{- include "oarlock.deployment" (dict "root" . "component" "worker" "values" $worker "args" $args
    "code" true "token" true "scoped" true "scaled" .Values.keda.enabled) }}
{{- with .Values.handlers.source }}
---
apiVersion: v1
kind: ConfigMap
{{ include "oarlock.metadata" (list $ "handlers") }}
data: {{- dict "handlers.py" . | toJson | nindent 2 }}
{{- end }}
