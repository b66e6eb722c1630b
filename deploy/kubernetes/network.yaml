# Calls reach a replica only through the router.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcp-runtime
spec:
  podSelector:
    matchLabels: {app: mcp-runtime}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: mcp-runtime-router}
      ports: [{port: mcp}]
    - from:
        - namespaceSelector: {}
      ports: [{port: metrics}]
