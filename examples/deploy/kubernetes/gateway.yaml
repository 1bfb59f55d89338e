apiVersion: apps/v1
kind: Deployment
metadata: { name: stator-gateway }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/component: gateway }
    spec:
      containers:
        - name: stator
          args: [gateway, --port=8000]
          env:
            - { name: STATOR_API_KEY, valueFrom: { secretKeyRef: { name: stator, key: api-key } } }
            - name: CONSUL_HTTP_TOKEN
              valueFrom: { secretKeyRef: { name: stator, key: gateway-consul-token, optional: true } }
          ports:
            - { name: public, containerPort: 8000 }
          # Ready once it has a model to serve.
          readinessProbe:
            httpGet: { port: public, path: /health }
            periodSeconds: 2
          # For the Service to drop the pod before it refuses requests.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: stator
  annotations:
    # Stator's own records give mesh ports. With catalog sync, Consul's other users find the public one too.
    consul.hashicorp.com/service-sync: "true"
    consul.hashicorp.com/service-port: public
spec:
  selector: { app.kubernetes.io/component: gateway }
  ports:
    - { name: public, port: 8000, targetPort: public }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: stator-gateway }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
