apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mcp-runtime
resources: [namespace.yaml, replicas.yaml, router.yaml, network.yaml]
images:
  - {name: mcp-runtime, newName: registry.example.com/mcp-runtime, newTag: "1"}
configMapGenerator:
  - {name: mcp-runtime, files: [config.yaml]}
  - {name: mcp-runtime-router, files: [haproxy.cfg]}
