apiVersion: apps/v1
kind: Deployment
metadata:
  name: stayline-gateway
spec:
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: stayline-gateway }
  template:
    metadata:
      labels: { app: stayline-gateway }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
      # Kubernetes would set variables for each Service, and those that begin with STAYLINE_ are our settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --drain-delay, --drain-timeout and the last writes together.
      terminationGracePeriodSeconds: 40
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: gateway
          image: stayline-gateway
          # For agents: STAYLINE_ALLOW_TOOL_URL, STAYLINE_WEBHOOK_SECRET, and each STAYLINE_SECRET_NAME.
          envFrom:
            - secretRef: { name: stayline-agents, optional: true }
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: stayline, key: redis-password } }
            - name: STAYLINE_API_KEY
              valueFrom: { secretKeyRef: { name: stayline, key: api-key } }
            - name: STAYLINE_ENCRYPTION_KEY
              valueFrom: { secretKeyRef: { name: stayline, key: encryption-key, optional: true } }
            - { name: STAYLINE_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@stayline-redis" }
            - { name: STAYLINE_LOG_FORMAT, value: json }
            - { name: STAYLINE_METRICS_HOST, value: 0.0.0.0 }
            - { name: STAYLINE_GATEWAY_METRICS_PORT, value: "9100" }
            # The ingress, which must add each caller's address to X-Forwarded-For.
            - { name: STAYLINE_TRUSTED_PROXIES, value: "1" }
            # For the pod to leave every load balancer's list before its sockets close.
            - { name: STAYLINE_DRAIN_DELAY, value: "10" }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: metrics, containerPort: 9100 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 256Mi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata:
  name: stayline
spec:
  selector: { app: stayline-gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stayline-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: stayline-gateway }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stayline-gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: stayline-gateway }
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
