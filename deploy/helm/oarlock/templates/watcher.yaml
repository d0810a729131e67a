{{- include "oarlock.check" . }}
{{- $args := list "watcher" "--metrics=0.0.0.0:8080" }}
{{- include "oarlock.deployment" (dict "root" . "component" "watcher" "values" .Values.watcher "args" $args "token" true) }}
