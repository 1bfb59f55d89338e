# For a Consul whose chart has global.tls.enabled. Its agents then serve HTTPS on 8501, and by default close 8500.
apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    spec:
      containers:
        - name: stator
          env:
            # Repeated, because a variable must come before its use, and a patch's entries go first.
            - { name: HOST_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: STATOR_CONSUL, value: "https://$(HOST_IP):8501" }
            - { name: CONSUL_CACERT, value: /consul-ca/tls.crt }
          volumeMounts:
            - { name: consul-ca, mountPath: /consul-ca, readOnly: true }
      volumes:
        - name: consul-ca
          configMap: { name: consul-ca }
