{{- range .Values.jobs.queues }}
{{- $args := list "jobs" "--metrics=0.0.0.0:8080" (print "--queue=" .) (print "--processes=" $.Values.jobs.processes) }}
{{- include "oarlock.deployment" (dict "root" $ "component" (include "oarlock.pool" .) "values" $.Values.jobs "args" $args
    "code" true "token" true "scaled" $.Values.keda.enabled) }}
{{- end }}
