apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-runtime-router
spec:
  replicas: 1 # it alone knows which replica has which group
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mcp-runtime-router}
  template:
    metadata:
      labels: {app: mcp-runtime-router}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: mcp-runtime
          command: [haproxy, -W, -db, -f, /etc/router/haproxy.cfg]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: mcp, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: mcp}
            initialDelaySeconds: 5 # until it has heard from every replica
          livenessProbe:
            httpGet: {path: /healthz, port: mcp}
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/router, readOnly: true}
      volumes:
        - name: config
          configMap: {name: mcp-runtime-router}
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-runtime
spec:
  selector: {app: mcp-runtime-router}
  ports:
    - {name: mcp, port: 8080}
