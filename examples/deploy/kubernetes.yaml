# Needs Kubernetes 1.30 or later. docs/deploying.md lists what the Secret holds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      # The app's wait, its own stop, and the proxy's 25 s.
      terminationGracePeriodSeconds: 75
      initContainers:
        - name: proxy
          image: registry.example.com/x402-idempotency:0.1.0
          # This makes it a sidecar, which starts before the app and stops after it.
          restartPolicy: Always
          args:
            - proxy
            - --listen=0.0.0.0:8402
            - --upstream=http://127.0.0.1:3000
            - --facilitator-listen=127.0.0.1:8403
            - --admin-listen=0.0.0.0:8404
            - --json-logs
          envFrom:
            - secretRef: { name: shop-proxy }
          # Not /ready, which waits for the app, as the app waits for this probe.
          startupProbe:
            httpGet: { path: /health, port: 8404 }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health, port: 8404 }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: 8404 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: app
          image: registry.example.com/shop:1.0.0
          env:
            - { name: PORT, value: "3000" }
            - { name: X402_FACILITATOR_URL, value: "http://127.0.0.1:8403" }
          # The app is stopped first, so it waits until the pod gets no new buyers and its purchases have ended.
          lifecycle:
            preStop:
              sleep: { seconds: 30 }
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: { app: shop }
  ports:
    - { port: 80, targetPort: 8402 }
