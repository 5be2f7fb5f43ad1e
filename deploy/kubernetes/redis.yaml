apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stayline-redis
spec:
  serviceName: stayline-redis
  selector:
    matchLabels: { app: stayline-redis }
  template:
    metadata:
      labels: { app: stayline-redis }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: redis
          image: redis:7.2
          args: [redis-server, --requirepass, $(REDISCLI_AUTH), --appendonly, "yes", --appendfsync, "no", --auto-aof-rewrite-percentage, "50", --rdbcompression, "no", --save, "", --maxmemory, 2gb, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: stayline, key: redis-password } }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            periodSeconds: 1
          resources:
            requests: { cpu: 500m, memory: 3Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: stayline-redis
spec:
  selector: { app: stayline-redis }
  ports:
    - { name: redis, port: 6379 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stayline-redis
spec:
  podSelector:
    matchLabels: { app: stayline-redis }
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - { key: app, operator: In, values: [stayline-gateway, stayline-worker] }
