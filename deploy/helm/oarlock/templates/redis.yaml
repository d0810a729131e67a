{{- if include "oarlock.bundled" . }}
{{- $redis := .Values.redis }}
{{- /* Another name than the operator's Pods have, so that their selectors pass it over. */}}
{{- $selector := dict "app.kubernetes.io/name" "oarlock-redis" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: Deployment
{{ include "oarlock.metadata" (list . "redis" $selector) }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two at once would split the fleet
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" }}
      {{- with get $redis $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: redis
          image: {{ quote $redis.image }}
          command:
            - sh
            - -c
            # The password goes in through stdin, and so is on no command line.
            - |
              : "${REDISCLI_AUTH:?the Redis password is empty}"
              exec redis-server "$@" - <<EOF
              requirepass "$REDISCLI_AUTH"
              EOF
            - redis
          # It saves nothing: the cluster is the record.
          args: [--save, "", --appendonly, "no", --maxmemory, {{ quote $redis.maxmemory }}, --maxmemory-policy, noeviction,
                 --hash-max-listpack-value, "4096"]
          env:
            - name: REDISCLI_AUTH
              {{- include "oarlock.password" . | nindent 14 }}
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources: {{- toYaml $redis.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
{{ include "oarlock.metadata" (list . "redis" $selector) }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- if $redis.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "oarlock.metadata" (list . "redis" $selector) }}
spec:
  podSelector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "oarlock.selector" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: 6379}
{{- end }}
{{- end }}
