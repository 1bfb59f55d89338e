apiVersion: apps/v1
kind: Deployment
metadata: { name: stator-planner }
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: planner }
  template:
    metadata:
      labels: { app.kubernetes.io/component: planner }
    spec:
      containers:
        - name: stator
          args: [planner, --file=/etc/stator/mesh.yaml]
          env:
            - name: CONSUL_HTTP_TOKEN
              valueFrom: { secretKeyRef: { name: stator, key: planner-consul-token, optional: true } }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: mesh-file, mountPath: /etc/stator }
      volumes:
        - { name: mesh-file, configMap: { name: stator-planner } }
