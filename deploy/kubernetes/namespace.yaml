apiVersion: v1
kind: Namespace
metadata:
  name: mcp-runtime
  labels:
    # The baseline level refuses the unconfined profiles that replicas.yaml explains. No container is privileged.
    pod-security.kubernetes.io/enforce: privileged
