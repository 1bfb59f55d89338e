apiVersion: apps/v1
kind: Deployment
metadata: { name: stator-worker }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
    spec:
      containers:
        - name: stator
          args: [worker, --kv-transfer-port=7001]
          envFrom:
            - configMapRef: { name: stator-worker }
          env:
            - name: CONSUL_HTTP_TOKEN
              valueFrom: { secretKeyRef: { name: stator, key: worker-consul-token, optional: true } }
            - { name: HF_TOKEN, valueFrom: { secretKeyRef: { name: stator, key: hf-token, optional: true } } }
          ports:
            - { name: kv, containerPort: 7001 }
          readinessProbe:
            httpGet: { port: metrics, path: /health }
            periodSeconds: 2
          resources:
            requests: { cpu: "4", memory: 6Gi }
            limits: { memory: 6Gi }
          volumeMounts:
            - { name: cache, mountPath: /cache }
      volumes:
        # With a ReadWriteMany claim here, only the first pod downloads and converts the model.
        - { name: cache, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: stator-worker }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
