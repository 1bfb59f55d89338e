# What gateways and workers have in common.
apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  # A new worker downloads and converts its model.
  progressDeadlineSeconds: 1800
  template:
    metadata:
      annotations:
        # Stator registers itself and speaks Connect's mutual TLS. A sidecar would hide which worker a gateway dials.
        consul.hashicorp.com/connect-inject: "false"
    spec:
      # Above the drain timeout and the gateway's preStop together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Their variables would begin with STATOR_, as Stator's own do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: stator
          image: stator
          env:
            - { name: HOST_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: STATOR_CONSUL, value: "$(HOST_IP):8500" }
            - { name: STATOR_ADVERTISE, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: STATOR_MESH_TLS, value: consul }
            - { name: STATOR_MESH_PORT, value: "7000" }
            - { name: STATOR_METRICS_PORT, value: "9400" }
            - { name: STATOR_DRAIN_TIMEOUT, value: "30" }
            - { name: STATOR_LOG_FORMAT, value: json }
          ports:
            - { name: mesh, containerPort: 7000 }
            - { name: metrics, containerPort: 9400 }
          startupProbe:
            httpGet: { port: metrics, path: /health }
            periodSeconds: 5
            failureThreshold: 240
          livenessProbe:
            httpGet: { port: metrics, path: /live }
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
