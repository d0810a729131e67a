{{- include "oarlock.check" . }}
{{- $args := list "watcher" "--metrics=:8080" }}
{{- include "oarlock.deployment" (dict "root" . "component" "watcher" "values" .Values.watcher "args" $args "token" true) }}
