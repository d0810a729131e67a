{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $series := include "oarlock.series" . }}
{{- /* A paused fleet's queue grows, and more Pods do not help. */}}
{{- $running := printf "(1 - max(oarlock_paused{%s}))" $series }}
{{- $pools := dict "worker" (list $keda.worker (printf "max(oarlock_queue_depth{%s}) * %s" $series $running)) }}
{{- range .Values.jobs.queues }}
  {{- $jobs := printf "sum(max by (state) (oarlock_jobs{%s,queue=%q,state!=\"failed\"})) * %s" $series . $running }}
  {{- $_ := set $pools (include "oarlock.pool" .) (list $keda.jobs $jobs) }}
{{- end }}
{{- range $component, $pool := $pools }}
{{- $scale := first $pool }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "oarlock.metadata" (list $ $component) }}
spec:
  scaleTargetRef:
    name: {{ include "oarlock.prefix" $ }}-{{ $component }}
  minReplicaCount: {{ $scale.min }}
  maxReplicaCount: {{ $scale.max }}
  advanced:
    horizontalPodAutoscalerConfig:  # KEDA's own name for it may be too long
      name: {{ include "oarlock.prefix" $ }}-{{ $component }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "keda.enabled needs keda.prometheus, the URL of your Prometheus." $keda.prometheus | quote }}
        query: {{ last $pool | quote }}
        threshold: {{ quote $scale.threshold }}
{{- end }}
{{- end }}
