apiVersion: apps/v1
kind: Deployment
metadata:
  name: stayline-worker
spec:
  # The new worker is ready before the old one is told to stop, so that its calls have somewhere to go.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: stayline-worker }
  template:
    metadata:
      labels: { app: stayline-worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      # So that the worker is not process 1, which its lease keeper could not kill if it froze.
      shareProcessNamespace: true
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 70
      securityContext: { runAsNonRoot: true, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: worker
          image: stayline-worker
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: stayline, key: redis-password } }
            - name: STAYLINE_ENCRYPTION_KEY
              valueFrom: { secretKeyRef: { name: stayline, key: encryption-key, optional: true } }
            - { name: STAYLINE_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@stayline-redis" }
            - { name: STAYLINE_LOG_FORMAT, value: json }
            # The pool that the autoscaler below watches. Without this, a pool is named after its chat model.
            - { name: STAYLINE_MODEL_NAME, value: cascade }
            # Left to choose, a pod would go by its whole node, and not by what it requests.
            - { name: STAYLINE_PRESET, value: small }
            - { name: STAYLINE_METRICS_HOST, value: 0.0.0.0 }
            - { name: STAYLINE_METRICS_PORT, value: "9100" }
          ports:
            - { name: metrics, containerPort: 9100 }
          # Half an hour to fetch and load the models.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "4", memory: 6Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: models, mountPath: /models }
      volumes:
        - { name: models, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stayline-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: stayline-worker }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stayline-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: stayline-worker }
  minReplicas: 2
  maxReplicas: 32
  metrics:
    # From a metrics adapter, as the max over the gateways: each reports the whole pool.
    - type: External
      external:
        metric:
          name: stayline_pool_pressure
          selector:
            matchLabels: { model: cascade, kind: calls }
        # With half the slots free, even one of two workers can be lost.
        target: { type: Value, value: 500m }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
