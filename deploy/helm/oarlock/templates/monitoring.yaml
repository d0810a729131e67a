{{- $monitoring := .Values.monitoring }}
{{- $component := dict "app.kubernetes.io/component" "metrics" }}
apiVersion: v1
kind: Service
{{ include "oarlock.metadata" (list . "metrics" $component) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a Pod in trouble is the one to scrape
  selector: {{- include "oarlock.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: http}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "oarlock.metadata" (list . "metrics" $monitoring.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- merge (include "oarlock.selector" . | fromYaml) $component | toYaml | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.alerts.enabled }}
{{- /* Each release alerts on its own series, or two releases would raise every alert twice. */}}
{{- $alerts := .Files.Get "alerts.yaml" | fromYaml }}
{{- range $alerts.groups }}
{{- range .rules }}
  {{- $scoped := regexReplaceAll "oarlock_\\w+" .expr (printf "${0}{%s}" (include "oarlock.series" $)) }}
  {{- $_ := set . "expr" (replace "}{" "," $scoped) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "oarlock.metadata" (list . "alerts" $monitoring.alerts.labels) }}
spec: {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "oarlock.metadata" (list . "dashboards" $monitoring.dashboards.labels) }}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
